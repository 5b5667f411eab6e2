#pragma once

#include <span>

#include "backends/cpu/rowwise.h"
#include "backends/kernels.h"

// The kernels of training that treat each row by itself, on the calling thread. Matrices are f32 unless said; "either"
// means f32 or bf16. A `prior` may be empty, which counts as zeros, or the result itself.
namespace pintpot::cpu {

/// A row's softmax, gathered a block at a time as weights exp(logit - reference). The reference moves only when a
/// logit is far above it, so that sums over the earlier weights seldom have to be scaled.
struct RunningSoftmax {
  static constexpr size_t kBlock = kernel::LogSoftmax::kBlock;

  float reference = -1e30F;
  float target_logit = 0;
  /// The weights so far. The target's is left out, so that a gradient near zero is no difference of large numbers.
  double others = 0;
  /// The columns taken in so far.
  size_t done = 0;

  /// Takes in `logits`, one row that starts at `first_column`, from `done` up to a block that needs a new reference.
  /// Unless `weights` is empty, it gets the weights, of either type, times the slope of the soft cap if there is one.
  void absorb(const Matrix& logits, size_t first_column, size_t target, float cap, const Matrix& weights);
  /// Moves the reference to that block, and returns the factor by which the earlier weights shrink.
  float raise_reference(const Matrix& logits, size_t first_column);

  double total() const;
  double logsumexp() const;
};

/// The log-softmax of one whole row at `target`, with the bits that kernel::LogSoftmax gives.
float log_probability(std::span<float> logits, size_t target);

/// dx = dy * (1 at the target - exp(logit - logsumexp)) * the slope of the soft cap, for one row. `target` counts
/// from the row's first column, and may lie outside it. dx is of either type.
void softmax_backward(const Matrix& logits, size_t target, float logsumexp, float dy, float cap, const Matrix& dx);

struct AdamStep {
  float gradient_scale;
  /// 1 - beta
  float first_gain, second_gain;
  /// 1 - rate * weight decay
  float decay;
  /// The rate over the first moment's bias correction, and 1 over the root of the second's.
  float step_size, root_scale;
  float epsilon;
};

/// Also clears the gradients. `count` is a multiple of 16.
void adamw(const AdamStep& step, size_t count, float* values, float* gradients, float* first, float* second);

}  // namespace pintpot::cpu
