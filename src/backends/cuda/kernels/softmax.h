#pragma once

#include "backends/cuda/kernels/portable.h"

// A row's log-probability of its target, gathered from its logits a run at a time, and the gradients of that.
namespace pintpot::cuda {

/// The columns of a row's state. `kOthers` sums exp(logit - largest) over all but the target, so that a gradient near
/// zero is no difference of large numbers.
enum SoftmaxState : uint32_t { kLargest, kOthers, kTargetLogit, kSoftmaxFloats };

/// Some columns of the head's matmul, and what makes logits of them.
struct Logits {
  static Logits on(auto& gpu, const kernel::Logits& given) {
    return {given.values, static_cast<uint32_t>(given.first_column), given.bias, given.cap, gpu.table(given.targets)};
  }

  PINTPOT_DEVICE float get(uint32_t r, uint32_t c) const {
    return soft_capped(products.get(r, c) + bias.get_or(0, first_column + c, 0), cap);
  }
  /// It may lie outside these columns.
  PINTPOT_DEVICE uint32_t target(uint32_t r) const { return element<int32_t>(targets, r) - first_column; }

  View products;
  uint32_t first_column;
  View bias;
  float cap;
  const int32_t* targets;
};

/// If there are `weights`, they get the terms of kOthers times the cap's slope, and `sums` shrink as kOthers does.
struct AbsorbLogits {
  static constexpr uint32_t kGroupThreads = 256;

  Extent extent() const { return {state.rows, 1}; }

  template <class ThreadGroup>
  PINTPOT_DEVICE void run(ThreadGroup& threads, uint32_t r, uint32_t /*column*/) const {
    const uint32_t count = logits.products.columns;
    const uint32_t target = logits.target(r);
    const bool opens = logits.first_column == 0;
    const float before = opens ? kLowest : state.get(r, kLargest);
    const float largest = fmaxf(before, threads.largest(count, [&](uint32_t c) { return logits.get(r, c); }));
    const float others = threads.sum(count, [&](uint32_t c) {
      const float logit = logits.get(r, c);
      const float weight = c == target ? 0 : expf(logit - largest);
      if (weights) weights.set(r, c, weight * soft_cap_slope(logit, logits.cap));
      return weight;
    });
    const float shrinkage = expf(before - largest);
    if (!opens && largest != before) {
      threads.each(sums.columns, [&](uint32_t c) { sums.set(r, c, sums.get(r, c) * shrinkage); });
    }
    threads.each(1, [&](uint32_t) {
      state.set(r, kLargest, largest);
      state.set(r, kOthers, opens ? others : fmaf(state.get(r, kOthers), shrinkage, others));
      if (target < count) state.set(r, kTargetLogit, logits.get(r, target));
    });
  }

  Logits logits;
  View state, weights, sums;
};

/// y gets log p and, if it has a second column, the log of the denominator. `sums`, the head's rows under the weights,
/// become d log p / dx.
struct FinishSoftmax {
  Extent extent() const { return {y.rows, std::max(sums.columns, 1U)}; }

  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const {
    const float logit = state.get(r, kTargetLogit);
    const float lag = logit - state.get(r, kLargest);
    const float others = state.get(r, kOthers);
    const float total = others + expf(lag);
    if (sums) sums.set(r, c, (soft_cap_slope(logit, cap) * others * target_rows.get(r, c) - sums.get(r, c)) / total);
    if (c > 0) return;
    y.set(r, 0, lag - logf(total));
    if (y.columns > 1) y.set(r, 1, state.get(r, kLargest) + logf(total));
  }

  View state, y;
  float cap;
  View target_rows, sums;
};

/// dx = seed * (1 at the target - the softmax) * the cap's slope. `results` are FinishSoftmax's y. With one column of
/// those, the logits must be whole rows.
struct SoftmaxBackward {
  Extent extent() const { return dx.extent(); }

  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const {
    const uint32_t target = logits.target(r);
    const float logsumexp = results.columns > 1 ? results.get(r, 1) : logits.get(r, target) - results.get(r, 0);
    const float logit = logits.get(r, c);
    const float slope = c == target ? -expm1f(logit - logsumexp) : -expf(logit - logsumexp);
    dx.set(r, c, dy.get(r, 0) * slope * soft_cap_slope(logit, logits.cap));
  }

  Logits logits;
  View results, dy, dx;
};

void enqueue(auto& gpu, const kernel::SoftmaxBackward& k) {
  gpu.launch(SoftmaxBackward{Logits::on(gpu, k.logits), k.y, k.dy, k.dx});
}

using SoftmaxKernels = KernelList<AbsorbLogits, FinishSoftmax, SoftmaxBackward>;

}  // namespace pintpot::cuda
