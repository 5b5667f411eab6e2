#pragma once

#include "generate/scheduler.h"
#include "jobs/adapter_weights.h"
#include "jobs/estimate.h"
#include "jobs/resources.h"
#include "jobs/row_encoder.h"
#include "models/family.h"
#include "util/stopwatch.h"

namespace pintpot {

/// Of RAM, and of the GPU if there is one.
struct Budgets {
  uint64_t memory;
  uint64_t gpu;
};

/// What generating, chatting and scoring share: a model's graph, fitted to the budget and run by a scheduler.
class InferenceJob : public Job {
 public:
  JobPlan plan() const override;
  JobSummary run() final;

 protected:
  /// The logits after each sequence's last token, or after any; or the log-probability of any target.
  enum class Output { kLogits, kEveryLogit, kLogProbabilities };

  /// `variants` are the same model under one more adapter each, for the sequences that choose them.
  InferenceJob(ModelFiles& files, InferenceOptions options, const ResourceOptions& resources, Output output,
               std::span<const ModelOptions> variants = {});

  /// Plans the work, once the subclass knows all of it. `held_bytes` is what the subclass keeps while it runs, and
  /// `setup_bytes` what it took before. Throws BudgetError.
  void fit(const Workload& work, uint64_t held_bytes, uint64_t setup_bytes);
  /// The same in steps, for a job that gets only a share of the budget.
  void declare(const Workload& work, uint64_t held_bytes, uint64_t setup_bytes);
  Plan plan_within(const Budgets& budgets) const;
  void fit_within(const Budgets& budgets) { plan_ = plan_within(budgets); }
  Budgets budgets() const { return {resources_.budget, resources_.gpu ? resources_.gpu->bytes : 0}; }
  virtual void execute(Scheduler& scheduler) = 0;
  /// Adds what the subclass plans beside the model.
  virtual void complete(JobPlan& /*plan*/) const {}

  /// `work`, with the most that the rows which could not be read may add to it. Each may get `new_tokens` more.
  Workload with_unread(Workload work, const RowSizes& rows, size_t new_tokens = 0) const;
  /// Throws InputError if `tokens` and `more` are together beyond the context.
  void check_length(const Row& row, size_t tokens, size_t more) const;
  void report_progress(const Scheduler& scheduler) const;
  const ModelFacts& facts() const { return architecture_.facts; }
  const Plan& fitted() const { return plan_; }
  ModelFiles& adapter_files(size_t adapter_id) { return weights_.files_of(adapter_id); }

  /// run() starts one unless there is one. It must be ended before planning again.
  void start_engine();
  bool has_engine() const { return engine_.has_value(); }
  void end_engine() { engine_.reset(); }

  /// Whether the engine outlasts run().
  bool keeps_engine_ = false;
  Stopwatch stopwatch_;
  ModelFiles& files_;
  const InferenceOptions options_;
  const Resources resources_;
  JobSummary summary_;

 private:
  const Output output_;
  AdapterWeights weights_;
  const Architecture architecture_;

 protected:
  const size_t context_;
  RowEncoder encoder_;

 private:
  Workload work_;
  Limits limits_;
  Plan plan_{};
  std::optional<Engine> engine_;
};

}  // namespace pintpot
