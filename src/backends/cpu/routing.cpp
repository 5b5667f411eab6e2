// The small kernels around a mixture of experts.
#include "backends/cpu/backend.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backends/cpu/rowwise.h"

namespace pintpot::cpu {
namespace {

std::span<float> row_of(const Matrix& x, size_t row) { return {x.row<float>(row), x.columns}; }

float at(const Matrix& prior, size_t row, size_t column) {
  return prior.columns > 0 ? prior.row<float>(row)[column] : 0;
}

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

float sum_of_exponentials(std::span<const float> logits, float largest) {
  return std::accumulate(logits.begin(), logits.end(), 0.0F,
                         [=](float sum, float logit) { return sum + std::exp(logit - largest); });
}

/// Of two rows, in a fixed order.
float dot(const Matrix& a, const Matrix& b) {
  std::array<float, 16> lanes = {};
  for (size_t first = 0; first < a.columns; first += lanes.size()) {
    const size_t count = std::min(lanes.size(), a.columns - first);
    for (size_t i = 0; i < count; ++i) lanes[i] += a.row<float>(0)[first + i] * b.row<float>(0)[first + i];
  }
  return std::accumulate(lanes.begin(), lanes.end(), 0.0F);
}

}  // namespace

template <>
void run(const kernel::Route& k, const Workers& workers) {
  const auto& [routing, logits, y] = k;
  over_each_row(workers, y, [&](size_t r) {
    const std::span in = row_of(logits, r);
    const std::span out = row_of(y, r);
    constexpr float kOpen = -1;
    std::ranges::fill(out, kOpen);
    const float largest = std::ranges::max(in);
    float total = 0;
    for (size_t rank = 0; rank < routing.chosen; ++rank) {
      size_t best = std::ranges::find(out, kOpen) - out.begin();
      for (size_t i = best; i < in.size(); ++i) {
        if (in[i] > in[best] && out[i] == kOpen) best = i;
      }
      total += out[best] = std::exp(in[best] - largest);
    }
    if (!routing.normalizes) total = sum_of_exponentials(in, largest);
    for (float& weight : out) weight = weight == kOpen ? 0 : weight / total;
  });
}

template <>
void run(const kernel::RouteBackward& k, const Workers& workers) {
  const auto& [routing, prior, dy, logits, y, dx] = k;
  over_each_row(workers, dx, [&](size_t r) {
    const std::span in = row_of(logits, r);
    const float largest = std::ranges::max(in);
    const float total = sum_of_exponentials(in, largest);
    const float mean = dot(dy.slice_rows(r, 1), y.slice_rows(r, 1));
    for (size_t i = 0; i < in.size(); ++i) {
      const float probability = routing.normalizes ? at(y, r, i) : std::exp(in[i] - largest) / total;
      dx.row<float>(r)[i] = at(prior, r, i) + probability * (at(dy, r, i) - mean);
    }
  });
}

template <>
void run(const kernel::GateRows& k, const Workers& workers) {
  over_each_row(workers, k.y,
                [&](size_t r) { scale(k.x.slice_rows(r, 1), sigmoid(at(k.gate, r, 0)), k.y.slice_rows(r, 1)); });
}

template <>
void run(const kernel::GateRowsBackward& k, const Workers& workers) {
  const auto& [prior, dy, x, gate, dx] = k;
  over_each_row(workers, x, [&](size_t r) {
    const float opening = sigmoid(at(gate, r, 0));
    *dx.row<float>(r) = at(prior, r, 0) + opening * (1 - opening) * dot(dy.slice_rows(r, 1), x.slice_rows(r, 1));
  });
}

template <>
void run(const kernel::SplitClamped& k, const Workers& workers) {
  const size_t half = k.pairs.columns / 2;
  over_each_row(workers, k.y, [&](size_t r) {
    const auto [alpha, limit] = k.gate;
    const float* x = k.pairs.row<float>(r);
    const float* dy = k.by_halves.row<float>(r);
    auto* y = k.y.row<float>(r);
    if (dy == nullptr) {
      for (size_t i = 0; i < half; ++i) {
        y[i] = alpha * std::min(x[2 * i], limit);
        y[half + i] = (std::clamp(x[2 * i + 1], -limit, limit) + 1) / alpha;
      }
      return;
    }
    for (size_t i = 0; i < half; ++i) {
      y[2 * i] = x[2 * i] > limit ? 0 : alpha * dy[i];
      y[2 * i + 1] = std::abs(x[2 * i + 1]) > limit ? 0 : dy[half + i] / alpha;
    }
  });
}

template <>
void run(const kernel::Dots& k, const Workers& workers) {
  workers.pool.run(k.y.rows, [&](size_t r, size_t worker) {
    Matrix b = k.b.slice_rows(r, 1);
    if (b.dtype != DType::kF32) {
      b = Matrix::of({reinterpret_cast<float*>(workers.scratch_of(worker)), b.columns});
      convert(k.b.slice_rows(r, 1), b);
    }
    *k.y.row<float>(r) = dot(k.a.slice_rows(r, 1), b);
  });
}

}  // namespace pintpot::cpu
