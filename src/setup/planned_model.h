#pragma once

#include "runtime/engine.h"
#include "setup/estimate.h"
#include "setup/resources.h"
#include "setup/row_encoder.h"
#include "setup/weights/adapter_weights.h"
#include "util/stopwatch.h"

namespace pintpot {

/// Of RAM, and of the GPU if there is one.
struct Budgets {
  uint64_t memory;
  uint64_t gpu;
};

/// A model for inference: its files, its graph, the plan that fits it to a budget, and the engine that runs the plan.
/// A job makes one, encodes its rows, calls fit() with their sizes, and then either plan() or run().
class PlannedModel {
 public:
  /// The logits after each sequence's last token, or after any token; or the log-probability of any target.
  enum class Output { kLogits, kEveryLogit, kLogProbabilities };
  enum class Afterwards : bool { kStop, kKeepEngine };

  /// Each of `adapters` is the same model under one more adapter, for the sequences that choose it.
  PlannedModel(ModelFiles& files, InferenceOptions options, const ResourceOptions& resources, Output output,
               std::span<const ModelOptions> adapters = {});

  ModelFiles& files(size_t adapter_id = 0) { return weights_.files_of(adapter_id); }
  const InferenceOptions& options() const { return options_; }
  const Resources& resources() const { return resources_; }
  const ModelFacts& facts() const { return architecture_.facts; }
  /// The most tokens in a sequence.
  size_t context() const { return context_; }
  RowEncoder& encoder() { return encoder_; }

  /// Throws InputError if `tokens` and `more` together exceed the context.
  void check_length(const Row& row, size_t tokens, size_t more) const;
  /// `work`, plus the most that the unread rows could add to it. Each of them may get `new_tokens` more.
  Workload with_unread(Workload work, const RowSizes& rows, size_t new_tokens = 0) const;

  /// Plans the work. The caller keeps `held_bytes` while it runs, and took `setup_bytes` before. Throws BudgetError.
  void fit(const Workload& work, uint64_t held_bytes, uint64_t setup_bytes);
  /// The same in steps, for a model that gets only part of the budget.
  void declare(const Workload& work, uint64_t held_bytes, uint64_t setup_bytes);
  Plan plan_within(const Budgets& budgets) const;
  void fit_within(const Budgets& budgets) { plan_ = plan_within(budgets); }
  Budgets budgets() const { return {resources_.budget, resources_.gpu ? resources_.gpu->bytes : 0}; }
  const Plan& fitted() const { return plan_; }
  /// The plan as --plan shows it, with an estimate of the time.
  JobPlan plan() const;

  /// Opens the weights and starts the engine, unless it is running. Stop it before planning again.
  void start();
  bool is_started() const { return engine_.has_value(); }
  void stop() { engine_.reset(); }
  /// Starts the engine, calls `body`, and completes `summary` with the reads, the time and the peak memory.
  void run(JobSummary& summary, FunctionRef<void(Engine&)> body, Afterwards afterwards = Afterwards::kStop);

  /// Times the job, from when this was made.
  Stopwatch stopwatch;

 private:
  ModelFiles& files_;
  const InferenceOptions options_;
  const Resources resources_;
  const Output output_;
  AdapterWeights weights_;
  const Architecture architecture_;
  const size_t context_;
  RowEncoder encoder_;
  Workload work_;
  Limits limits_;
  Plan plan_{};
  std::optional<Engine> engine_;
};

}  // namespace pintpot
