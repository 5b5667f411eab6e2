#pragma once

#include <cmath>

#include "setup/model_files.h"
#include "setup/resources.h"

namespace pintpot {

/// For each running sequence, the tasks that may exist at once. The others have finished and wait to be published.
constexpr size_t kTasksPerSequence = 4;

/// The rows of a job, in sum.
struct Workload {
  size_t tasks = 0;
  /// Sequences in each task.
  size_t width = 1;
  size_t most_at_once = SIZE_MAX;
  size_t prompt_tokens = 0;
  /// As many as are likely, not the most there can be.
  size_t new_tokens = 0;
  size_t longest_prompt = 0;
  size_t longest_sequence = 0;
  size_t source_tokens = 0;
  size_t longest_source = 0;
  /// The rows of the row spaces that are not tokens, such as pixels.
  std::map<Rows, size_t> other_rows;
  Speculation speculation;
  /// Sequences whose caches stay even while they do not run.
  size_t cached_sequences = 0;
  size_t most_uncommitted = 0;
  /// For work that is not known yet: see InferenceLimits. `bytes_per_sequence` is beside what the tasks themselves
  /// hold.
  std::optional<size_t> usual_at_once;
  size_t remembered_sequences = 1;
  uint64_t bytes_per_sequence = 0;

  /// Returns the row's part of likely_tokens().
  size_t add(size_t source, size_t prompt, size_t most_new_tokens);
  size_t most_sequences() const { return std::clamp<size_t>(tasks, 1, most_at_once) * width; }
  size_t likely_tokens() const { return source_tokens + prompt_tokens + new_tokens; }
};

/// For each second.
struct Rates {
  double operations;
  double memory;
  double disk;
  /// Bytes that are touched for the first time, and small transfers one after another.
  double fresh_memory;
  double requests = 1e4;
  /// From RAM to a GPU.
  double link = HUGE_VAL;
};

/// The plan as --plan shows it. To estimate the time, it benchmarks this machine for about a tenth of a second, inside
/// the memory of the plan's pools, and passes the rates to `seconds`. `work` describes what is estimated.
JobPlan report_plan(ModelFiles& files, const Resources& resources, const Graph& graph, const Plan& plan,
                    uint64_t download_bytes, std::string_view work, FunctionRef<double(const Rates&)> seconds);

double estimate_seconds(const Graph& graph, const Plan& plan, const Workload& work, const Rates& rates);
/// For one rank to train on `tokens`, in `steps` steps.
double estimate_seconds(const TrainingGraph& graph, const Plan& plan, const RowCounts& tokens, size_t steps,
                        const Rates& rates);

}  // namespace pintpot
