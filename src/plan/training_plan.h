#pragma once

#include <memory>

#include "graph/training.h"
#include "plan/plan.h"

namespace pintpot {

/// What a training job declares before it starts, over its training and its held-out examples.
struct TrainingLimits {
  /// The most tokens, targets and source tokens in one example, or for pairs in both of a pair. A pass holds it whole.
  size_t longest_tokens = 1;
  size_t most_targets = 1;
  size_t longest_source = 0;
  /// Bounds on what one call of Trainer::accumulate() gets. They only keep passes from being needlessly large.
  size_t step_examples = 1;
  size_t step_tokens = 1;
  size_t step_source_tokens = 0;

  /// What the job holds outside the trainer, a step's examples included, and its peak before the trainer exists.
  uint64_t held_bytes = 0;
  uint64_t setup_bytes = 0;

  /// The ranks that will all follow this plan, and whether they may hold weights for each other.
  size_t ranks = 1;
  bool may_shard_weights = true;
};

/// Bytes in memory and in the scratch file.
struct Split {
  uint64_t resident = 0;
  uint64_t spilled = 0;
};

struct TrainingLayout;

struct TrainingPlan {
  size_t threads;
  size_t scratch_bytes_each;
  /// The most that one pass holds.
  RowCounts rows;
  size_t examples;
  WeightPlan weights;
  /// Activations at work, and the pages on their way to and from the scratch file.
  uint64_t arena_bytes;
  /// Activations kept for the backward pass.
  Split saved;
  /// Parameters, gradients and both moments.
  Split state;
  /// Everything outside the pools.
  uint64_t overhead_bytes;
  uint64_t planned_bytes;
  uint64_t minimum_bytes;
  std::shared_ptr<const TrainingLayout> layout;
  /// With one, the activations at work lie there, and `arena_bytes` is only what the optimizer uses.
  std::optional<GpuPlan> gpu;

  uint64_t scratch_file_bytes() const { return saved.spilled + state.spilled; }
};

/// Throws BudgetError, naming the smallest budget.
TrainingPlan plan_training(const TrainingGraph& graph, const TrainingLimits& limits, const Machine& machine);

/// The floating-point operations of training on so many rows, for estimates of time.
double training_operations(const TrainingGraph& graph, const RowCounts& rows);

}  // namespace pintpot
