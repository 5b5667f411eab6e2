// That each encoding decodes as its own library does is tested in Python. Here every path must agree with decode().
#include <gtest/gtest.h>

#include <cmath>
#include <format>
#include <set>

#include "../support/encoded_samples.h"
#include "backends/cpu/arrange.h"
#include "backends/cpu/decode.h"
#include "backends/cpu/instruction_set.h"
#include "backends/cpu/integer/matmul.h"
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
      for (const size_t columns : {2304, 2816, 544, 160, 77}) {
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

  std::vector<float> matmul(const Matrix& x, const EncodedSample& sample, InputRounding rounding, size_t step) {
    std::vector<float> y(x.rows * kRows, NAN);
    std::vector<float> staging(x.rows * staging_width(x.columns));
    show(sample, rounding == InputRounding::kInt8Rows, step, [&](const Panel& panel) {
      const Matrix staged = cpu::stage_inputs(x, panel, rounding, view_of(staging, staging_width(x.columns)), workers_);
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
    using enum InputRounding;
    for (const auto& [type, rounding] : {std::pair{DType::kF32, kNone},
                                         {DType::kBF16, kNone},
                                         {DType::kF32, kInt8Rows},
                                         {DType::kF32, kInt8Groups},
                                         {DType::kF32, kInt16Groups}}) {
      SCOPED_TRACE(std::format("{} {}", dtype_name(type), static_cast<int>(rounding)));
      const Matrix x = view_of(narrow, columns, type);
      cpu::convert(view_of(values, columns), x);
      std::vector<float> plain(kInputs * kRows);
      cpu::multiply(x, view_of(weights, columns), view_of(plain, kRows), workers_);

      const std::vector<float> all = matmul(x, sample, rounding, kRows);
      const size_t bits = code_bits(*sample.matrix.encoding);
      double tolerance = sample.matrix.encoding->column_groups ? 1e-5 : 0;
      if (rounding == kInt8Rows) tolerance = 0.025;
      if (rounding > kInt8Rows && bits > 0) tolerance = bits > (rounding == kInt8Groups ? 6 : 5) ? 5e-5 : 0.013;
      EXPECT_LE(relative_error(all, plain), tolerance);
      for (const size_t rows : {1, 7, 9}) {
        EXPECT_EQ(matmul(x.slice_rows(0, rows), sample, rounding, 16),
                  std::vector(all.begin(), all.begin() + rows * kRows))
            << rows;
      }
    }
  });
}

/// Inputs of 127 and -127 are rounded exactly, and come closest to overflowing the sums in int16.
TEST_P(Encodings, IntegerMatmulsAreExactAtTheExtremes) {
  std::set<std::string> multiplied;
  for (const Encoding& encoding : sample_encodings()) {
    constexpr size_t kColumns = 768;
    EncodedSample sample(encoding, kRows, kColumns);
    SCOPED_TRACE(encoding.name);
    show(sample, false, kRows, [&](const Panel& panel) {
      if (cpu::multiplies_as_integers(panel, kColumns)) multiplied.insert(encoding.name);
    });
    if (!multiplied.contains(encoding.name)) continue;
    // All bits are set in the codes, but not in the bytes that tame a block's scales.
    for (std::byte& byte : sample.planes[kCodes]) byte = byte == std::byte{0x3c} ? byte : std::byte{0xff};
    std::vector<float> weights = decoded(sample.whole());
    std::vector<float> x(kInputs * kColumns, 127), plain(kInputs * kRows);
    std::fill_n(x.begin(), kColumns, -127);
    cpu::multiply(view_of(x, kColumns), view_of(weights, kColumns), view_of(plain, kRows), workers_);
    EXPECT_LE(relative_error(matmul(view_of(x, kColumns), sample, InputRounding::kInt8Groups, 16), plain),
              encoding.codebook.empty() ? 1e-5 : 1e-3);
  }
  EXPECT_EQ(multiplied,
            (std::set<std::string>{"nf4",         "nf4_32", "mxfp4",        "int8",  "packed", "packed_sorted", "gptq",
                                   "gptq_sorted", "gptq2",  "gptq3_sorted", "gptq8", "awq",    "Q8_0",          "Q4_0",
                                   "Q4_1",        "Q5_0",   "Q5_1",         "Q4_K",  "Q5_K",   "Q6_K"}));
}

TEST_P(Encodings, AnInputThatIsNotFiniteSpoilsItsOwnRow) {
  const EncodedSample sample({.layout = Layout::kQ4Zero}, kRows, 512);
  for (const float bad : {NAN, INFINITY}) {
    std::vector<float> x = inputs(512);
    x[300] = bad;
    const std::vector<float> y = matmul(view_of(x, 512), sample, InputRounding::kInt8Groups, kRows);
    for (size_t i = 0; i < y.size(); ++i) ASSERT_EQ(std::isfinite(y[i]), i >= kRows) << i;
  }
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
    EXPECT_LE(relative_error(matmul(view_of(x, columns), sample, InputRounding::kInt8Groups, 16), plain), 1e-5);
  });
}

INSTANTIATE_TEST_SUITE_P(, Encodings, testing::Values("", "avx512", "avxvnni", "avx2", "baseline"));

}  // namespace
}  // namespace pintpot
