// That each encoding decodes as its own library does is tested in Python. Here every path must agree with decode().
#include <gtest/gtest.h>

#include <cmath>

#include "../support/encoded_samples.h"
#include "backends/cpu/arrange.h"
#include "backends/cpu/decode.h"
#include "backends/cpu/instruction_set.h"
#include "backends/cpu/matmul.h"
#include "backends/cpu/rowwise.h"

namespace pintpot {
namespace {

constexpr size_t kRows = 40;
constexpr size_t kInputs = 55;

Matrix view_of(std::vector<float>& values, size_t columns, DType dtype = DType::kF32) {
  return {reinterpret_cast<std::byte*>(values.data()), dtype, values.size() / columns, columns,
          columns * sizeof(float)};
}

std::vector<float> decoded(const Panel& panel) {
  std::vector<float> values(panel.rows * panel.columns, NAN);
  cpu::decode(panel, view_of(values, panel.columns));
  return values;
}

class Encodings : public testing::TestWithParam<const char*> {
 protected:
  Encodings() { cpu::limit_instruction_set(GetParam()); }
  ~Encodings() override { cpu::limit_instruction_set(""); }

  template <class Check>
  static void for_each_sample(const Check& check) {
    for (const Encoding& encoding : sample_encodings()) {
      for (const size_t columns : {2304, 160, 77}) {
        if (columns % std::max<size_t>(block_size(encoding.layout).weights, 1) != 0) continue;
        SCOPED_TRACE(encoding.name + " " + std::to_string(columns));
        check(EncodedSample(encoding, kRows, columns));
      }
    }
  }

  static std::vector<float> inputs(size_t columns) {
    std::mt19937 random(1);
    std::vector<float> x(kInputs * columns);
    for (float& value : x) value = std::normal_distribution<float>()(random);
    return x;
  }

  /// As the weight store shows a matrix, in runs of `step` rows.
  template <class Use>
  void show(const EncodedSample& sample, bool int8, size_t step, const Use& use) {
    const StoredMatrix& matrix = sample.matrix;
    const auto form = working_form(matrix, int8);
    const bool is_cut = is_input_major(matrix.encoding->layout) && !matrix.encoding->column_groups;
    const size_t width = is_cut ? std::min(kColumnRun, matrix.columns) : matrix.columns;
    std::vector<std::byte> memory(form ? arranged_bytes(matrix, *form, step, width) : 0);
    for (size_t column = 0; column < matrix.columns; column += width) {
      for (size_t row = 0; row < kRows; row += step) {
        const Panel part =
            sample.part({row, std::min(step, kRows - row), column, std::min(width, matrix.columns - column)});
        use(form ? cpu::arrange(part, *form, memory.data(), row > 0, workers_) : part);
      }
    }
  }

  std::vector<float> product(const Matrix& x, const EncodedSample& sample, bool int8, size_t step) {
    std::vector<float> y(x.rows * kRows, NAN);
    std::vector<float> staging(x.rows * staging_width(x.columns));
    show(sample, int8, step, [&](const Panel& panel) {
      const Matrix staged = cpu::stage_inputs(x, panel, int8, view_of(staging, staging_width(x.columns)), workers_);
      cpu::multiply(staged, panel, view_of(y, kRows).slice_columns(panel.first_row, panel.rows), workers_);
    });
    return y;
  }

  static double relative_error(const std::vector<float>& values, const std::vector<float>& truth) {
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < truth.size(); ++i) {
      error += std::pow(values[i] - truth[i], 2);
      size += std::pow(truth[i], 2);
    }
    return std::sqrt(error / size);
  }

  ThreadPool pool_{1};
  std::vector<std::byte> scratch_ = std::vector<std::byte>(kMinScratchBytes);
  Workers workers_{pool_, scratch_.data(), kMinScratchBytes};
};

TEST_P(Encodings, AnyPartDecodesAsTheWholeDoesOnAnyCpu) {
  for_each_sample([&](const EncodedSample& sample) {
    const size_t columns = sample.matrix.columns;
    cpu::limit_instruction_set("");
    std::vector<float> whole = decoded(sample.whole());
    cpu::limit_instruction_set(GetParam());
    const auto expect_same = [&](const Panel& panel) {
      const Matrix part = view_of(whole, columns).slice_rows(panel.first_row, panel.rows);
      EXPECT_EQ(decoded(panel), decoded(part.slice_columns(panel.first_column, panel.columns)));
    };
    expect_same(sample.part({3, 34, 5, columns - 14}));
    show(sample, false, 16, expect_same);
  });
}

TEST_P(Encodings, AMatmulIsThatOfTheDecodedWeightsHoweverItIsCut) {
  for_each_sample([&](const EncodedSample& sample) {
    const size_t columns = sample.matrix.columns;
    std::vector<float> weights = decoded(sample.whole());
    std::vector<float> values = inputs(columns);
    std::vector<float> narrow(values.size());
    for (const auto& [type, int8] : {std::pair{DType::kF32, false}, {DType::kBF16, false}, {DType::kF32, true}}) {
      const Matrix x = view_of(narrow, columns, type);
      cpu::convert(view_of(values, columns), x);
      std::vector<float> plain(kInputs * kRows);
      cpu::multiply(x, view_of(weights, columns), view_of(plain, kRows), workers_);

      const std::vector<float> all = product(x, sample, int8, kRows);
      const double tolerance = int8 ? 0.025 : sample.matrix.encoding->column_groups ? 1e-5 : 0;
      EXPECT_LE(relative_error(all, plain), tolerance) << dtype_name(type) << int8;
      for (const size_t rows : {1, 7}) {
        EXPECT_EQ(product(x.slice_rows(0, rows), sample, int8, 16),
                  std::vector(all.begin(), all.begin() + rows * kRows))
            << dtype_name(type) << int8 << rows;
      }
    }
  });
}

TEST_P(Encodings, GroupsOfUnevenSizesAreLeftUnsorted) {
  for_each_sample([&](EncodedSample sample) {
    if (!sample.matrix.encoding->column_groups) return;
    std::ranges::fill(std::span(sample.planes[kColumnGroups]).first(200), std::byte{0});
    const size_t columns = sample.matrix.columns;
    std::vector<float> weights = decoded(sample.whole());
    std::vector<float> x = inputs(columns);
    std::vector<float> plain(kInputs * kRows);
    cpu::multiply(view_of(x, columns), view_of(weights, columns), view_of(plain, kRows), workers_);
    EXPECT_LE(relative_error(product(view_of(x, columns), sample, false, 16), plain), 1e-5);
  });
}

INSTANTIATE_TEST_SUITE_P(, Encodings, testing::Values("", "avx512", "avx2", "baseline"));

}  // namespace
}  // namespace pintpot
