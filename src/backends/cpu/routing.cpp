#include "backends/cpu/routing.h"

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

}  // namespace

void route(const Routing& routing, const Matrix& logits, const Matrix& shares) {
  for (size_t r = 0; r < shares.rows; ++r) {
    const std::span in = row_of(logits, r);
    const std::span out = row_of(shares, r);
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
    for (float& share : out) share = share == kOpen ? 0 : share / total;
  }
}

void route_backward(const Routing& routing, const Matrix& prior, const Matrix& dy, const Matrix& logits,
                    const Matrix& shares, const Matrix& dx) {
  for (size_t r = 0; r < dx.rows; ++r) {
    const std::span in = row_of(logits, r);
    const float largest = std::ranges::max(in);
    const float total = sum_of_exponentials(in, largest);
    const float mean = dot(dy.slice_rows(r, 1), shares.slice_rows(r, 1));
    for (size_t i = 0; i < in.size(); ++i) {
      const float probability = routing.normalizes ? at(shares, r, i) : std::exp(in[i] - largest) / total;
      dx.row<float>(r)[i] = at(prior, r, i) + probability * (at(dy, r, i) - mean);
    }
  }
}

void gate_rows(const Matrix& x, const Matrix& gate, const Matrix& y) {
  for (size_t r = 0; r < y.rows; ++r) scale(x.slice_rows(r, 1), sigmoid(at(gate, r, 0)), y.slice_rows(r, 1));
}

void gate_rows_backward(const Matrix& prior, const Matrix& dy, const Matrix& x, const Matrix& gate, const Matrix& dx) {
  for (size_t r = 0; r < dx.rows; ++r) {
    const float opening = sigmoid(at(gate, r, 0));
    *dx.row<float>(r) = at(prior, r, 0) + opening * (1 - opening) * dot(dy.slice_rows(r, 1), x.slice_rows(r, 1));
  }
}

void split_clamped(float alpha, float limit, const Matrix& pairs, const Matrix& halves) {
  const size_t half = pairs.columns / 2;
  for (size_t r = 0; r < pairs.rows; ++r) {
    const float* in = pairs.row<float>(r);
    auto* out = halves.row<float>(r);
    for (size_t i = 0; i < half; ++i) {
      out[i] = alpha * std::min(in[2 * i], limit);
      out[half + i] = (std::clamp(in[2 * i + 1], -limit, limit) + 1) / alpha;
    }
  }
}

void split_clamped_backward(float alpha, float limit, const Matrix& pairs, const Matrix& by_halves,
                            const Matrix& by_pairs) {
  const size_t half = pairs.columns / 2;
  for (size_t r = 0; r < pairs.rows; ++r) {
    const float* in = pairs.row<float>(r);
    const float* dy = by_halves.row<float>(r);
    auto* dx = by_pairs.row<float>(r);
    for (size_t i = 0; i < half; ++i) {
      dx[2 * i] = in[2 * i] > limit ? 0 : alpha * dy[i];
      dx[2 * i + 1] = std::abs(in[2 * i + 1]) > limit ? 0 : dy[half + i] / alpha;
    }
  }
}

float dot(const Matrix& a, const Matrix& b) {
  std::array<float, 16> lanes = {};
  for (size_t first = 0; first < a.columns; first += lanes.size()) {
    const size_t count = std::min(lanes.size(), a.columns - first);
    for (size_t i = 0; i < count; ++i) lanes[i] += a.row<float>(0)[first + i] * b.row<float>(0)[first + i];
  }
  return std::accumulate(lanes.begin(), lanes.end(), 0.0F);
}

}  // namespace pintpot::cpu
