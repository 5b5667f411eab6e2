#include <algorithm>
#include <cmath>

#include "backends/cpu/backend.h"
#include "backends/cpu/decode.h"
#include "backends/cpu/training/matmul_backward.h"
#include "backends/cpu/training/rowwise_gradients.h"

namespace pintpot::cpu {
namespace {

/// One row, with the bias and the cap applied in place.
Matrix finish_logits(const kernel::Logits& logits, size_t row) {
  const Matrix values = logits.values.slice_rows(row, 1);
  if (logits.bias.columns > 0) add(values, logits.bias.slice_columns(logits.first_column, values.columns), 1, values);
  if (logits.cap != 0) soft_cap(logits.cap, values, values);
  return values;
}

/// Fused cross-entropy. d log p / dx is the target's row of the head less the mean of all rows under the softmax.
class OnlineSoftmax {
 public:
  OnlineSoftmax(const kernel::LogSoftmax& kernel, const Workers& workers)
      : k_(kernel), workers_(workers), rows_(kernel.y.rows) {}

  void compute() {
    if (makes_gradient()) over_rows(workers_, clear, k_.dx);
    k_.visit([&](const kernel::Logits& logits, const Panel& head) { absorb(logits, head); });
    over_each_row(workers_, makes_gradient() ? k_.dx : k_.y, [&](size_t r) { finish(r); });
  }

 private:
  bool makes_gradient() const { return k_.dx.columns > 0; }

  /// A row stops at a block that moves its reference. The sums are brought up to the first such block before they are
  /// scaled, so that this happens at the same point of a row's sum however the head is cut.
  void absorb(const kernel::Logits& logits, const Panel& head) {
    const size_t first = logits.first_column;
    for (size_t summed = first; summed < first + logits.values.columns;) {
      over_each_row(workers_, logits.values, [&](size_t r) {
        if (summed == first) finish_logits(logits, r);
        absorb_row(r, logits, head, summed);
      });
      const size_t ready = std::ranges::min(rows_, {}, &RunningSoftmax::done).done;
      if (makes_gradient()) {
        const Panel part = head.slice_rows(summed - first, ready - summed);
        matmul_backward(k_.weights.slice_columns(summed - first, part.rows), {&part, 1}, k_.dx, k_.dx, workers_);
      }
      summed = ready;
    }
  }

  void absorb_row(size_t r, const kernel::Logits& logits, const Panel& head, size_t summed) {
    RunningSoftmax& softmax = rows_[r];
    if (softmax.done > summed) return;
    const size_t first = logits.first_column;
    const size_t target = logits.targets[r];
    const Matrix values = logits.values.slice_rows(r, 1);
    const auto go_on = [&] { softmax.absorb(values, first, target, k_.cap, k_.weights.slice_rows(r, 1)); };
    go_on();
    if (softmax.done == summed) {
      const float shrinkage = softmax.raise_reference(values, first);
      if (makes_gradient()) scale(k_.dx.slice_rows(r, 1), shrinkage, k_.dx.slice_rows(r, 1));
      go_on();
    }
    if (makes_gradient() && summed == first && target - first < head.rows) {
      decode(head.slice_rows(target - first, 1), k_.target_rows.slice_rows(r, 1));
    }
  }

  void finish(size_t r) const {
    const RunningSoftmax& softmax = rows_[r];
    k_.y.row<float>(r)[0] = softmax.target_logit - softmax.logsumexp();
    if (k_.y.columns > 1) k_.y.row<float>(r)[1] = softmax.logsumexp();
    if (!makes_gradient()) return;
    const double slope = k_.cap == 0 ? 1 : 1 - std::pow(softmax.target_logit / k_.cap, 2);
    const Matrix dx = k_.dx.slice_rows(r, 1);
    scale(dx, -1 / softmax.total(), dx);
    add(dx, k_.target_rows.slice_rows(r, 1), slope * softmax.others / softmax.total(), dx);
  }

  const kernel::LogSoftmax& k_;
  const Workers& workers_;
  std::vector<RunningSoftmax> rows_;
};

}  // namespace

float log_probability(std::span<float> logits, size_t target) {
  RunningSoftmax softmax;
  while (softmax.done < logits.size()) {
    softmax.raise_reference(Matrix::of(logits), 0);
    softmax.absorb(Matrix::of(logits), 0, target, 0, {});
  }
  return softmax.target_logit - softmax.logsumexp();
}

template <>
void run(const kernel::LogSoftmax& k, const Workers& workers) {
  OnlineSoftmax(k, workers).compute();
}

template <>
void run(const kernel::SoftmaxBackward& k, const Workers& workers) {
  over_each_row(workers, k.dx, [&](size_t r) {
    const Matrix logits = finish_logits(k.logits, r);
    const size_t target = k.logits.targets[r] - k.logits.first_column;
    const float* y = k.y.row<float>(r);
    softmax_backward(logits, target, k.y.columns > 1 ? y[1] : logits.row<float>(0)[target] - y[0], *k.dy.row<float>(r),
                     k.logits.cap, k.dx.slice_rows(r, 1));
  });
}

}  // namespace pintpot::cpu
