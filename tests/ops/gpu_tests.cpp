// The GPU's kernels against the CPU's, in the shapes that whole jobs on tiny models do not reach. It uses a real
// GPU, unless PINTPOT_CUDA_MODULE names the stand-in.
#include <gtest/gtest.h>

#include <format>
#include <numeric>

#include "../support/encoded_samples.h"
#include "backends/cpu/arrange.h"
#include "backends/cpu/decode.h"
#include "backends/cpu/matmul.h"
#include "backends/cpu/rowwise.h"
#include "backends/cpu/training/matmul_backward.h"
#include "backends/cuda/backend.h"
#include "backends/cuda/panels.h"

namespace pintpot {
namespace {

using cuda::Stream;

/// The same matrix on both sides.
struct Pair {
  Matrix host;
  Matrix gpu;
};

class OnGpu : public testing::Test {
 protected:
  Pair random(size_t rows, size_t columns, DType dtype = DType::kF32, float deviation = 1) {
    const size_t stride = padded_stride(columns, dtype);
    const Matrix host{mappings_.emplace_back(rows * stride).data(), dtype, rows, columns, stride};
    std::vector<float> values(columns);
    for (size_t r = 0; r < rows; ++r) {
      for (float& value : values) value = deviation * std::normal_distribution<float>()(chance_);
      cpu::convert(Matrix::of(values), host.slice_rows(r, 1));
    }
    const Pair pair{host, {gpu_.allocate(rows * stride), dtype, rows, columns, stride}};
    gpu_.copy(Stream::kCompute, pair.gpu.data, host.data, rows * stride);
    gpu_.end_pass();
    return pair;
  }

  static std::vector<float> floats(const Matrix& host) {
    std::vector<float> values(host.rows * host.columns);
    cpu::convert(host,
                 {reinterpret_cast<std::byte*>(values.data()), DType::kF32, host.rows, host.columns, host.columns * 4});
    return values;
  }

  std::vector<float> fetch(Matrix value) {
    std::vector<std::byte> bytes(value.rows * value.stride);
    gpu_.copy(Stream::kCompute, bytes.data(), value.data, bytes.size());
    gpu_.end_pass();
    value.data = bytes.data();
    return floats(value);
  }

  /// Relative to the largest value.
  void expect_close(const Pair& pair, float tolerance) {
    const std::vector<float> theirs = floats(pair.host), ours = fetch(pair.gpu);
    const float largest = std::abs(std::ranges::max(theirs, {}, [](float value) { return std::abs(value); }));
    ASSERT_GT(largest, 0);
    for (size_t i = 0; i < ours.size(); ++i) ASSERT_NEAR(ours[i], theirs[i], tolerance * largest) << i;
  }

  /// Shows a matrix as the weight store would, in panels of `step` rows.
  void show(const EncodedSample& sample, size_t step, const auto& use) {
    const StoredMatrix& matrix = sample.matrix;
    const auto form = working_form(matrix, false);
    const bool is_cut = is_input_major(matrix.encoding->layout) && !matrix.encoding->column_groups;
    const size_t width = is_cut ? std::min(kColumnRun, matrix.columns) : matrix.columns;
    std::vector<std::byte> memory(form ? arranged_bytes(matrix, *form, step, width) : 0);
    for (size_t column = 0; column < matrix.columns; column += width) {
      for (size_t row = 0; row < matrix.rows; row += step) {
        Panel panel =
            sample.part({row, std::min(step, matrix.rows - row), column, std::min(width, matrix.columns - column)});
        if (form) panel = cpu::arrange(panel, *form, memory.data(), row > 0, workers_);
        std::span room = slot_;
        use(panel, cuda::send(gpu_, Stream::kCompute, panel, room));
        gpu_.end_pass();
      }
    }
  }

  static void for_each_sample(const auto& check) {
    for (const Encoding& encoding : sample_encodings()) {
      for (const size_t columns : {2304, 160, 77}) {
        if (columns % std::max<size_t>(block_size(encoding.layout).weights, 1) != 0) continue;
        SCOPED_TRACE(encoding.name + " " + std::to_string(columns));
        check(EncodedSample(encoding, 40, columns));
      }
    }
  }

  void on_cpu(const kernel::Any& kernel) { host_backend().run(kernel, workers_); }
  void on_gpu(const kernel::Any& kernel) { gpu_.run(kernel, workers_); }

  std::vector<DType> operand_types() const {
    if (gpu_.spec().has_bf16()) return {DType::kF32, DType::kBF16, DType::kF16};
    return {DType::kF32, DType::kF16};
  }

  std::mt19937 chance_{1};
  std::vector<Mapping> mappings_;
  cuda::CudaBackend gpu_{GpuSpec(0), {4 * kMiB, kMiB, kMiB, kMiB, 0}, std::nullopt};
  const std::span<std::byte> slot_{gpu_.allocate(kMiB), kMiB};
  ThreadPool pool_{1};
  const Mapping scratch_{kMiB};
  const Workers workers_{pool_, scratch_.data(), kMiB};
};

TEST_F(OnGpu, EveryEncodingDecodesToTheCpusBits) {
  for_each_sample([&](const EncodedSample& sample) {
    const Pair out = random(16, sample.matrix.columns);
    show(sample, 16, [&](const Panel& panel, const Panel& on_gpu) {
      const cuda::GpuPanel sent = cuda::describe(on_gpu);
      const auto own = [&](const Matrix& all) { return all.slice_rows(0, panel.rows).slice_columns(0, panel.columns); };
      cpu::decode(panel, own(out.host));
      for (const bool by_runs : {sent.has_runs, false}) {
        cuda::Decode decode{sent, false, own(out.gpu)};
        decode.panel.has_runs = by_runs;
        gpu_.launch(decode);
        ASSERT_TRUE(fetch(own(out.gpu)) == floats(own(out.host))) << by_runs;
      }
    });
  });
}

TEST_F(OnGpu, MatmulsWithEveryEncodingInBothRolesAndBackwards) {
  for_each_sample([&](const EncodedSample& sample) {
    const size_t columns = sample.matrix.columns;
    const DType dtype = gpu_.spec().has_bf16() && columns > 100 ? DType::kBF16 : DType::kF32;
    const Pair x = random(13, columns, dtype), dy = random(5, 40, dtype), staging = random(13, staging_width(columns));
    const Pair y = random(13, 40), dx = random(5, columns);
    show(sample, 16, [&](const Panel& panel, const Panel& sent) {
      const auto own = [&](const Matrix& all) { return all.slice_columns(panel.first_row, panel.rows); };
      cpu::multiply(cpu::stage_inputs(x.host, panel, InputRounding::kNone, staging.host, workers_), panel, own(y.host),
                    workers_);
      on_gpu(kernel::Matmul{
          gpu_.stage_inputs(x.gpu, sent, InputRounding::kNone, staging.gpu, workers_), {&sent, 1}, own(y.gpu), 10});
      cpu::matmul_backward(own(dy.host), {&panel, 1}, {}, dx.host, workers_);
      on_gpu(kernel::MatmulBackward{own(dy.gpu), {&sent, 1}, {}, dx.gpu});
    });
    expect_close(y, 1e-4);
    expect_close(dx, 1e-4);
  });
}

TEST_F(OnGpu, ARowsMatmulDoesNotDependOnTheOtherRows) {
  constexpr size_t kRows = 300;
  for (const DType dtype : operand_types()) {
    for (const auto& [outputs, inputs] : {std::pair(256, 1024), std::pair(21, 203)}) {
      const Panel w(random(outputs, inputs, dtype).gpu);
      const Matrix x = random(kRows, inputs, dtype).gpu, y = random(kRows, outputs).gpu;
      for (const bool decodes : {true, false}) {
        const size_t all = decodes ? 20 : kRows;
        const auto last_row_among = [&](size_t rows) {
          on_gpu(kernel::Matmul{x.slice_rows(all - rows, rows), {&w, 1}, y.slice_rows(0, rows), decodes ? rows : 0});
          return fetch(y.slice_rows(rows - 1, 1));
        };
        const std::vector<float> alone = last_row_among(1);
        for (const size_t rows : {size_t{2}, size_t{9}, size_t{17}, all}) {
          EXPECT_TRUE(last_row_among(rows) == alone)
              << dtype_name(dtype) << " " << inputs << " " << decodes << " " << rows;
        }
      }
    }
  }
}

TEST_F(OnGpu, ADraftsErrorHalvesWithEachBit) {
  for (const size_t columns : {256, 77}) {
    const Pair w = random(32, columns), out = random(32, columns);
    for (size_t bits = 3; bits <= 6; ++bits) {
      const cuda::DraftLayout layout{32, columns, bits};
      std::byte* codes = gpu_.allocate(layout.bytes());
      const cuda::GpuPanel draft = cuda::draft_at(codes, layout);
      gpu_.launch(cuda::RoundToDraft{cuda::describe(w.gpu), draft, codes, codes + layout.code_bytes()});
      gpu_.launch(cuda::Decode{draft, true, out.gpu});
      expect_close({w.host, out.gpu}, 2.1F / (1 << bits));
    }
  }
}

TEST_F(OnGpu, AttentionAndItsGradientsWithHeadsOfRealSizes) {
  constexpr size_t kTokens = 83;
  for (const DType dtype : operand_types()) {
    for (const size_t dim : {64, 80, 128, 256}) {
      if (dtype == DType::kF32 && dim > 128) continue;  // Beyond a T4's shared memory.
      SCOPED_TRACE(std::format("{} {}", dtype_name(dtype), dim));
      const AttentionShape shape{2, 1, dim, dim == 80 ? 37 : SIZE_MAX, 1 / std::sqrt(1.0F * dim), dtype};
      AttentionShape exact = shape;
      exact.dtype = DType::kF32;
      // The CPU gets the same rounded numbers, in f32.
      const auto operand = [&](size_t width) {
        const Pair narrow = random(kTokens, width, dtype), wide = random(kTokens, width);
        cpu::convert(narrow.host, wide.host);
        gpu_.launch(cuda::Combine{.x = narrow.gpu, .y = wide.gpu});
        return std::pair(wide, narrow.gpu);
      };
      const auto [q, narrow_q] = operand(2 * dim);
      const auto [k, narrow_k] = operand(dim);
      const auto [v, narrow_v] = operand(dim);
      const auto [dy, narrow_dy] = operand(2 * dim);
      const Pair state = random(kTokens, 2 * shape.state_floats()), y = random(kTokens, 2 * dim),
                 totals = random(kTokens, 2);
      std::vector<std::byte*> host_pages, gpu_pages;
      for (size_t page = 0; page * kPageTokens < kTokens; ++page) {
        host_pages.push_back(mappings_.emplace_back(exact.page_bytes()).data());
        gpu_pages.push_back(gpu_.allocate(shape.page_bytes()));
      }
      std::vector<uint64_t> keys(kTokens);
      std::iota(keys.begin(), keys.end(), 1);
      const Dropout dropout{dim == 64 ? 0.3F : 0, 5, keys};
      const AttentionSpan host_span{0, kTokens, 0, 0, host_pages, 0}, gpu_span{0, kTokens, 0, 0, gpu_pages, 0};
      on_cpu(kernel::StoreKeysAndValues{exact, k.host, v.host, {&host_span, 1}});
      on_cpu(kernel::Attend{exact, q.host, {}, {&host_span, 1}, state.host, y.host, dropout});
      on_gpu(kernel::StoreKeysAndValues{shape, k.gpu, v.gpu, {&gpu_span, 1}});
      on_gpu(kernel::Attend{shape, q.gpu, {}, {&gpu_span, 1}, state.gpu, y.gpu, dropout});
      const float tolerance = dtype == DType::kF32 ? 1e-4F : (dtype == DType::kF16 ? 2e-3F : 1e-2F);
      expect_close(y, tolerance);

      const Pair dq = random(kTokens, 2 * dim), dk = random(kTokens, 2 * dim), dv = random(kTokens, 2 * dim);
      const AttentionPair pair{0, kTokens, 0, kTokens};
      const std::span pairs(&pair, 1);
      on_cpu(kernel::AttentionLogsumexp{exact, state.host, totals.host});
      on_cpu(kernel::AttentionBackward{exact, true, pairs, dropout, q.host, k.host, v.host, dy.host, Matrix(), y.host,
                                       totals.host, dq.host, dk.host, dv.host});
      on_gpu(kernel::AttentionLogsumexp{shape, state.gpu, totals.gpu});
      on_gpu(kernel::AttentionBackward{shape, true, pairs, dropout, narrow_q, narrow_k, narrow_v, narrow_dy, Matrix(),
                                       y.gpu, totals.gpu, dq.gpu, dk.gpu, dv.gpu});
      for (const Pair& gradient : {dq, dk, dv}) expect_close(gradient, tolerance);

      // The last row again, as decoding would take it, in a smaller tile.
      const std::vector<float> in_prompt = fetch(y.gpu.slice_rows(kTokens - 1, 1));
      const AttentionSpan last{kTokens - 1, 1, kTokens - 1, 0, gpu_pages, 0};
      on_gpu(kernel::Attend{shape, q.gpu, {}, {&last, 1}, state.gpu, dq.gpu, dropout});
      EXPECT_TRUE(fetch(dq.gpu.slice_rows(kTokens - 1, 1)) == in_prompt);
    }
  }
}

}  // namespace
}  // namespace pintpot
