// The CPU backend, and those of its kernels that need no vector code of their own.
#include "backends/cpu/backend.h"

#include <cmath>

#include "backends/cpu/matmul.h"
#include "backends/cpu/rowwise.h"
#include "backends/cpu/training/int8_matmul_backward.h"
#include "backends/cpu/training/matmul_backward.h"

namespace pintpot::cpu {

template <>
void run(const kernel::Copy& k, const Workers& workers) {
  if (k.x.columns == 0) return over_rows(workers, clear, k.y);
  over_rows(workers, convert, k.x, k.y);
}

template <>
void run(const kernel::Add& k, const Workers& workers) {
  over_rows(workers, [&](const Matrix& a, const Matrix& b, const Matrix& y) { add(a, b, k.scale, y); }, k.a, k.b, k.y);
}

template <>
void run(const kernel::ScaleColumns& k, const Workers& workers) {
  if (k.gains.columns > 1) {
    return over_rows(workers, [&](const Matrix& x, const Matrix& y) { scale_columns(x, k.gains, y); }, k.x, k.y);
  }
  float gain = 0;
  convert(k.gains, Matrix::of({&gain, 1}));
  over_rows(workers, [&](const Matrix& x, const Matrix& y) { scale(x, gain, y); }, k.x, k.y);
}

template <>
void run(const kernel::GatherRows& k, const Workers& workers) {
  over_each_row(workers, k.y, [&](size_t r) { convert(k.x.slice_rows(k.rows[r], 1), k.y.slice_rows(r, 1)); });
}

template <>
void run(const kernel::AddToRows& k, const Workers& workers) {
  over_each_row(workers, k.x, [&](size_t r) {
    const Matrix sums = k.y.slice_rows(k.rows[r], 1);
    add(sums, k.x.slice_rows(r, 1), k.times.columns > 0 ? *k.times.row<float>(k.rows[r]) : 1, sums);
  });
}

template <>
void run(const kernel::MoveSaved& k, const Workers& workers) {
  over_each_row(workers, k.x, [&](size_t r) {
    const Matrix own = k.x.slice_rows(r, 1);
    const Matrix saved = k.saved.slice_rows(k.rows[r], 1).slice_columns(k.slots[r] * own.columns, own.columns);
    convert(k.saves ? own : saved, k.saves ? saved : own);
  });
}

template <>
void run(const kernel::Matmul& k, const Workers& workers) {
  if (k.adds) return add_thin_matmul(k.x, k.panels, k.y, workers);
  multiply(k.x, k.panels, k.y, workers);
}

template <>
void run(const kernel::MatmulBackward& k, const Workers& workers) {
  if (k.staging.columns > 0) return matmul_backward_int8(k.dy, k.panels, k.prior, k.dx, k.staging, workers);
  matmul_backward(k.dy, k.panels, k.prior, k.dx, workers);
}

template <>
void run(const kernel::GatherColumns& k, const Workers& /*workers*/) {
  for (size_t r = 0; r < k.y.rows; ++r) {
    for (size_t c = 0; c < k.y.columns; ++c) k.y.row<float>(r)[c] = k.factor.row<float>(c)[k.tokens[r]];
  }
}

template <>
void run(const kernel::AddToTokenColumns& k, const Workers& /*workers*/) {
  for (size_t r = 0; r < k.x.rows; ++r) {
    if (k.tokens[r] == k.skipped) continue;
    for (size_t c = 0; c < k.x.columns; ++c) k.sums.row<float>(c)[k.tokens[r]] += k.x.row<float>(r)[c];
  }
}

template <>
void run(const kernel::MatchTokens& k, const Workers& /*workers*/) {
  for (size_t r = 0; r < k.y.rows; ++r) {
    for (size_t c = 0; c < k.y.columns; ++c) k.y.row<float>(r)[c] = k.tokens[r] == k.wanted[c] ? 1 : 0;
  }
}

template <>
void run(const kernel::RelativeBias& k, const Workers& /*workers*/) {
  std::vector<float> biases(k.table.columns);
  for (size_t i = 0; i < k.buckets.size(); ++i) {
    if (i == 0 || k.buckets[i] != k.buckets[i - 1]) convert(k.table.slice_rows(k.buckets[i], 1), Matrix::of(biases));
    for (size_t head = 0; head < biases.size(); ++head) k.y.row<float>(0)[head * k.buckets.size() + i] = biases[head];
  }
}

template <>
void run(const kernel::LogDecay& k, const Workers& workers) {
  std::vector<float> rates(k.y.columns);
  convert(k.log_rates, Matrix::of(rates));
  for (float& rate : rates) rate = std::exp(rate);
  workers.pool.run_ranges(k.y.rows, 16, [&](size_t begin, size_t end) {
    for (size_t row = begin; row < end; ++row) {
      for (size_t i = 0; i < rates.size(); ++i) {
        const float x = k.x.row<float>(row)[i];
        k.y.row<float>(row)[i] = -rates[i] * (k.gives_slope ? 1 / (1 + std::exp(-x))
                                                            : std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))));
      }
    }
  });
}

template <>
void run(const kernel::ScalesAndShifts& k, const Workers& /*workers*/) {
  const size_t channels = k.bias.columns;
  const bool normalizes = k.gain.columns > 0;
  auto* scales = k.y.row<float>(0);
  for (size_t c = 0; c < channels; ++c) {
    const auto at = [c](const Matrix& vector) { return vector.row<float>(0)[c]; };
    scales[c] = normalizes ? at(k.gain) / std::sqrt(at(k.variance) + k.epsilon) : 1;
    scales[channels + c] = normalizes ? at(k.bias) - at(k.mean) * scales[c] : at(k.bias);
  }
}

void CpuBackend::run(const kernel::Any& kernel, const Workers& workers) {
  std::visit([&](const auto& arguments) { cpu::run(arguments, workers); }, kernel);
}

Matrix CpuBackend::stage_inputs(const Matrix& x, const Panel& panel, InputRounding rounding, const Matrix& staging,
                                const Workers& workers) {
  return cpu::stage_inputs(x, panel, rounding, staging, workers);
}

}  // namespace pintpot::cpu
