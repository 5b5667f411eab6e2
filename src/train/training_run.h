#pragma once

#include "pintpot/job.h"
#include "train/new_adapter.h"
#include "train/run_folder.h"
#include "train/run_state.h"
#include "train/training_data.h"
#include "util/stopwatch.h"

namespace pintpot {

/// Makes a job's steps, and reports, evaluates and saves between them.
class TrainingRun {
 public:
  /// All borrowed.
  struct Parts {
    const TrainingOptions& options;
    const TrainingSettings& settings;
    const Schedule& schedule;
    const TrainingData& data;
    const NewAdapter& adapter;
    std::span<const Parameter> parameters;
    const Json& identity;
    /// Of the checkpoints that it writes.
    int version;
    Trainer& trainer;
    Ranks& ranks;
    /// Null on all ranks but the first.
    RunFolder* folder;
    TrainingListener& listener;
    Progress& progress;
  };

  /// `checkpoint` is the one that `state` came from.
  TrainingRun(const Parts& parts, const RunState& state, std::optional<Path> checkpoint);

  /// Throws Error if it is stopped or cannot go on, naming the checkpoint to resume from.
  JobSummary finish();

 private:
  struct Stopped {};

  void show_progress(size_t rows_of_step) const;
  std::vector<Example> own_shard(std::vector<Example> batch) const;
  /// Has `work` take this rank's share of a batch, and returns the loss of all. If one rank is stopped, all are.
  Loss over_ranks(FunctionRef<Loss()> work);
  void make_step();
  void report_if_due();
  Loss evaluate();
  bool is_save_due() const;
  void save();
  void stop_if_asked() const;

  const Parts job_;
  RunState state_;
  const size_t first_step_;
  std::optional<Path> checkpoint_;
  size_t saved_step_;
  Stopwatch since_save_;
  JobSummary summary_;
};

}  // namespace pintpot
