#pragma once

#include "backends/cuda/kernels/portable.h"

// The small kernels around a mixture's experts. See their namesakes on the CPU.
namespace pintpot::cuda {

struct Route {
  static constexpr uint32_t kGroupThreads = 128;

  Extent extent() const { return {shares.rows, 1}; }

  template <class ThreadGroup>
  PINTPOT_DEVICE void run(ThreadGroup& threads, uint32_t r, uint32_t /*column*/) const {
    const uint32_t count = shares.columns;
    const float largest = threads.largest(count, [&](uint32_t i) { return logits.get(r, i); });
    const float total = threads.sum(count, [&](uint32_t i) {
      const float own = logits.get(r, i);
      uint32_t rank = 0;
      for (uint32_t j = 0; j < count; ++j) rank += logits.get(r, j) > own || (logits.get(r, j) == own && j < i) ? 1 : 0;
      const float weight = expf(own - largest);
      shares.set(r, i, rank < routing.chosen ? weight : 0);
      return rank < routing.chosen || !routing.normalizes ? weight : 0;
    });
    threads.each(count, [&](uint32_t i) { shares.set(r, i, shares.get(r, i) / total); });
  }

  Routing routing;
  View logits, shares;
};

void enqueue(auto& gpu, const kernel::Route& k) { gpu.launch(Route{k.routing, k.logits, k.y}); }

struct RouteBackward {
  static constexpr uint32_t kGroupThreads = 128;

  Extent extent() const { return {dx.rows, 1}; }

  template <class ThreadGroup>
  PINTPOT_DEVICE void run(ThreadGroup& threads, uint32_t r, uint32_t /*column*/) const {
    const uint32_t count = dx.columns;
    const float largest = threads.largest(count, [&](uint32_t i) { return logits.get(r, i); });
    const auto weight = [&](uint32_t i) { return expf(logits.get(r, i) - largest); };
    const float total = threads.sum(count, weight);
    const float mean = threads.sum(count, [&](uint32_t i) { return dy.get(r, i) * shares.get(r, i); });
    threads.each(count, [&](uint32_t i) {
      const float probability = routing.normalizes ? shares.get(r, i) : weight(i) / total;
      dx.set(r, i, prior.get_or(r, i, 0) + probability * (dy.get(r, i) - mean));
    });
  }

  Routing routing;
  View prior, dy, logits, shares, dx;
};

void enqueue(auto& gpu, const kernel::RouteBackward& k) {
  gpu.launch(RouteBackward{k.routing, k.prior, k.dy, k.logits, k.y, k.dx});
}

struct GateRowsBackward {
  static constexpr uint32_t kGroupThreads = 128;

  Extent extent() const { return dx.extent(); }

  template <class ThreadGroup>
  PINTPOT_DEVICE void run(ThreadGroup& threads, uint32_t r, uint32_t /*column*/) const {
    const float dot = threads.sum(x.columns, [&](uint32_t i) { return dy.get(r, i) * x.get(r, i); });
    const float opening = sigmoid(gate.get(r, 0));
    threads.each(1, [&](uint32_t) { dx.set(r, 0, prior.get_or(r, 0, 0) + opening * (1 - opening) * dot); });
  }

  View prior, dy, x, gate, dx;
};

void enqueue(auto& gpu, const kernel::GateRowsBackward& k) {
  gpu.launch(GateRowsBackward{k.prior, k.dy, k.x, k.gate, k.dx});
}

/// y = the halves; or if there is a gradient by those, y = that by the pairs.
struct SplitClamped {
  Extent extent() const { return {pairs.rows, pairs.columns / 2}; }

  PINTPOT_DEVICE void at(uint32_t r, uint32_t i) const {
    const uint32_t half = pairs.columns / 2;
    const float gate = pairs.get(r, 2 * i);
    const float up = pairs.get(r, 2 * i + 1);
    if (by_halves) {
      y.set(r, 2 * i, gate > limit ? 0 : alpha * by_halves.get(r, i));
      y.set(r, 2 * i + 1, fabsf(up) > limit ? 0 : by_halves.get(r, half + i) / alpha);
    } else {
      y.set(r, i, alpha * std::min(gate, limit));
      y.set(r, half + i, (std::min(std::max(up, -limit), limit) + 1) / alpha);
    }
  }

  float alpha, limit;
  View pairs, by_halves, y;
};

void enqueue(auto& gpu, const kernel::SplitClamped& k) {
  gpu.launch(SplitClamped{k.gate.alpha, k.gate.limit, k.pairs, k.by_halves, k.y});
}

/// Between an expert's gates and ups and where training keeps them: each row has a place for each of its turns.
struct MoveSaved {
  Extent extent() const { return both.extent(); }

  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const {
    const uint32_t row = element<uint32_t>(rows, r);
    const uint32_t column = element<uint32_t>(turns, r) * both.columns + c;
    if (saves) return saved.set(row, column, both.get(r, c));
    both.set(r, c, saved.get(row, column));
  }

  View both, saved;
  const uint32_t* rows;
  const uint32_t* turns;
  bool saves;
};

void enqueue(auto& gpu, const kernel::MoveSaved& k) {
  gpu.launch(MoveSaved{k.x, k.saved, gpu.table(k.rows), gpu.table(k.slots), k.saves});
}

using RoutingKernels = KernelList<Route, RouteBackward, GateRowsBackward, SplitClamped, MoveSaved>;

}  // namespace pintpot::cuda
