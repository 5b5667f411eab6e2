#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "backends/cpu/instruction_set.h"
#include "backends/cpu/matmul.h"
#include "backends/cpu/rowwise.h"

namespace pintpot {
namespace {

/// A matrix that starts at an odd address and ends with its buffer, so that the sanitizer sees any overrun.
struct Owned {
  Owned(DType dtype, size_t rows, size_t columns, size_t lead = 1)
      : bytes(lead + rows * columns * dtype_bytes(dtype)),
        view{bytes.data() + lead, dtype, rows, columns, columns * dtype_bytes(dtype)} {}

  std::vector<std::byte> bytes;
  Matrix view;
};

Matrix f32_view(std::vector<float>& values, size_t columns) {
  return {reinterpret_cast<std::byte*>(values.data()), DType::kF32, values.size() / columns, columns,
          columns * sizeof(float)};
}

class Kernels : public testing::TestWithParam<const char*> {
 protected:
  Kernels() { cpu::limit_instruction_set(GetParam()); }
  ~Kernels() override { cpu::limit_instruction_set(""); }

  /// Multiples of 1/64 below 2, which every type holds exactly.
  std::vector<float> random_values(size_t count) {
    std::vector<float> values(count);
    for (float& value : values) {
      value = std::ldexp(std::uniform_int_distribution(-127, 127)(random_), -6 - random_() % 8);
    }
    return values;
  }

  static std::vector<float> product(const Matrix& x, const Matrix& w, size_t panel_rows, size_t threads) {
    ThreadPool pool(threads);
    std::vector<std::byte> scratch(threads * kMinScratchBytes);
    std::vector<Panel> panels;
    for (size_t row = 0; row < w.rows; row += panel_rows) {
      panels.emplace_back(w.slice_rows(row, std::min(panel_rows, w.rows - row)));
    }
    std::vector<float> y(x.rows * w.rows, NAN);
    cpu::multiply(x, panels, f32_view(y, w.rows), {pool, scratch.data(), kMinScratchBytes});
    return y;
  }

  std::mt19937 random_{1};
};

TEST_P(Kernels, AMatmulIsRightAndTheSameHoweverItIsCut) {
  constexpr size_t kM = 67;
  for (const auto& [n, k] : {std::pair<size_t, size_t>{37, 3}, {37, 64}, {37, 2091}, {1101, 35}}) {
    std::vector<float> xs = random_values(kM * k);
    std::vector<float> ws = random_values(n * k);
    for (const DType operand : {DType::kF32, DType::kBF16}) {
      for (const DType stored : {DType::kF32, DType::kF16, DType::kBF16}) {
        const Owned x(operand, kM, k);
        const Owned w(stored, n, k);
        cpu::convert(f32_view(xs, k), x.view);
        cpu::convert(f32_view(ws, k), w.view);
        const std::vector<float> whole = product(x.view, w.view, n, 1);
        for (size_t i = 0; i < whole.size(); i += 7) {
          double sum = 0;
          for (size_t j = 0; j < k; ++j) sum += double{xs[i / n * k + j]} * ws[i % n * k + j];
          ASSERT_NEAR(whole[i], sum, 1e-4) << k;
        }
        for (const size_t rows : {1, 2, 3, 4, 5, 6, 13}) {
          const std::vector<float> part = product(x.view.slice_rows(kM - rows, rows), w.view, 1 + rows, 1 + rows % 3);
          ASSERT_TRUE(std::ranges::equal(part, std::span(whole).last(part.size()))) << rows << " rows of " << k;
        }
      }
    }
  }
}

TEST_P(Kernels, NarrowingRoundsTiesToEven) {
  std::vector<float> values = {1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1.01p-8F};
  const Owned narrow(DType::kBF16, 1, 3);
  cpu::convert(f32_view(values, 3), narrow.view);
  cpu::convert(narrow.view, f32_view(values, 3));
  EXPECT_EQ(values, (std::vector{1.0F, 1 + 0x1p-6F, 1 + 0x1p-7F}));
}

TEST_P(Kernels, ActivationsAreAccurateAndFiniteAtTheExtremes) {
  using enum Activation;
  const std::pair<Activation, double (*)(double)> formulas[] = {
      {kSilu, [](double x) { return x / (1 + std::exp(-x)); }},
      {kRelu, [](double x) { return std::max(x, 0.0); }},
      {kGelu, [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; }},
      {kTanhGelu, [](double x) { return x * (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))) / 2; }},
  };
  std::vector<float> x = {-1e30F, -200, -20, -3, -1, 0, 0.3F, 2, 5, 200, 1e30F};
  std::vector<float> y(x.size());
  for (const auto& [activation, formula] : formulas) {
    cpu::activate(activation, Matrix::of(x), {}, Matrix::of(y));
    for (size_t i = 0; i < y.size(); ++i) EXPECT_NEAR(y[i], formula(x[i]), 1e-6 * std::abs(formula(x[i])) + 5e-7);
  }
}

TEST_P(Kernels, FindsTheFirstLargestAndNoticesNaN) {
  std::vector<float> values(41, -5);
  values[19] = values[40] = -2;
  EXPECT_EQ(cpu::find_largest(values), 19U);
  EXPECT_EQ(cpu::find_above(values, -5, 20), 40U);
  EXPECT_EQ(cpu::find_above(values, -2, 0), 41U);
  values[33] = NAN;
  EXPECT_EQ(cpu::find_largest(values), 41U);
}

INSTANTIATE_TEST_SUITE_P(Each, Kernels, testing::Values("", "avx512", "avx2", "baseline"));

}  // namespace
}  // namespace pintpot
