#pragma once

#include "graph/training.h"
#include "pintpot/options.h"

namespace pintpot {

/// TrainingOptions but for the adapter's, checked, with the defaults filled in.
struct TrainingSettings {
  /// Throws InputError.
  TrainingSettings(const TrainingOptions& options, size_t ranks);

  bool has_pairs() const { return objective != Objective::kSft; }

  std::string task;
  Objective objective;
  double beta;

  double learning_rate;
  std::string scheduler;
  double weight_decay;
  double max_grad_norm;
  double adam_beta1;
  double adam_beta2;
  double adam_epsilon;

  /// Batches and their accumulation matter only through these: the planner decides what shares a pass.
  size_t rows_per_process;
  /// Over all ranks. A resumed run may keep its checkpoint's.
  size_t rows_per_step;
  bool may_shard_weights;
  uint64_t seed;
  size_t logging_steps;
  size_t checkpoints_kept;
};

/// The steps of a run, and the learning rate of each.
class Schedule {
 public:
  /// Throws InputError for a run too long to count.
  Schedule(const TrainingOptions& options, const TrainingSettings& settings, size_t rows);

  /// `step` is from 1.
  double rate(size_t step) const;
  /// Whether the rates would be others if the run were longer.
  bool decays() const { return settings_.scheduler == "linear" || settings_.scheduler == "cosine"; }
  /// The rows that so many steps visit. An epoch's last step may have fewer than the others.
  uint64_t rows_until(size_t steps) const;

  size_t steps_per_epoch;
  size_t total_steps;
  size_t warmup_steps;

 private:
  const TrainingSettings& settings_;
  size_t rows_;
};

}  // namespace pintpot
