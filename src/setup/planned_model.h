#pragma once

#include "runtime/runtime.h"
#include "setup/estimate.h"
#include "setup/resources.h"
#include "setup/row_encoder.h"
#include "setup/weights/adapter_weights.h"
#include "util/stopwatch.h"

namespace pintpot {

/// A model for inference: its files, its graph, the plan that fits it to a budget, and the engine that runs the plan.
/// A job makes one, encodes its rows, calls fit() with their sizes, and then either plan() or run().
class PlannedModel {
 public:
  /// The logits after each sequence's last token, or after any token; the log-probability of any target; a text
  /// encoder's hidden states; or a detector's logits and boxes.
  enum class Output { kLastLogits, kEveryLogit, kTargetScores, kEncodings, kObjects };
  enum class Afterwards : bool { kStop, kKeepEngine };

  /// A second model in the same budget. It must outlive the main model's plan. See PlanRequest.
  struct Auxiliary {
    PlannedModel& model;
    Workload work;
    Ledger reserved;
    std::string label;
    bool is_draft = false;
  };

  /// Each of `adapters` is the same model under one more adapter, for the sequences that choose it.
  PlannedModel(ModelFiles& files, InferenceOptions options, const Resources& resources, Output output,
               std::span<const ModelOptions> adapters = {});

  ModelFiles& files(size_t adapter_id = 0) { return weights_.files_of(adapter_id); }
  const InferenceOptions& options() const { return options_; }
  const Resources& resources() const { return resources_; }
  const Graph& graph() const { return architecture_.graph; }
  const ModelFacts& facts() const { return architecture_.facts; }
  /// The most tokens in a sequence.
  size_t context() const { return context_; }
  RowEncoder& encoder() { return encoder_; }

  /// Throws InputError if `tokens` and `more` together exceed the context.
  void check_length(const Row& row, size_t tokens, size_t more) const;
  /// `work`, plus the most that the unread rows could add to it. Each of them may get `new_tokens` more.
  Workload with_unread(Workload work, const RowSizes& rows, size_t new_tokens = 0) const;

  /// Throws InputError, naming a difference, unless `other` gives every token id the same meaning. With `may_pad`, one
  /// embedding may have unused rows that the other lacks.
  void require_same_vocabulary(PlannedModel& other, bool may_pad);

  /// Plans the work. `reserved` is what the job itself holds, the encoder included. Throws BudgetError.
  void fit(const Workload& work, const Ledger& reserved, const std::optional<Auxiliary>& auxiliary = std::nullopt);
  const InferencePlan& fitted() const { return *plan_.inference; }
  /// The plan as --plan shows it, with an estimate of the time for `work`, or else for the work that was fitted.
  JobPlan plan(const Workload& work) const;
  JobPlan plan() const { return plan(work_); }

  /// Opens the weights and starts the engine, unless it is running. Stop it before planning again.
  void start();
  bool is_started() const { return engine_.has_value(); }
  Runtime& engine() { return *engine_; }
  void stop() { engine_.reset(); }
  /// Starts the engine, calls `body`, and completes `summary` with the reads, the time and the peak memory.
  void run(JobSummary& summary, FunctionRef<void(Runtime&)> body, Afterwards afterwards = Afterwards::kStop);

  /// Times the job, from when its resources were made.
  Stopwatch stopwatch;

 private:
  PlanRequest request(const Workload& work, const Ledger& reserved) const;

  ModelFiles& files_;
  const InferenceOptions options_;
  const Resources resources_;
  const Output output_;
  AdapterWeights weights_;
  const Architecture architecture_;
  const size_t context_;
  RowEncoder encoder_;
  Workload work_;
  Plan plan_;
  /// Set by fit(). The time of a draft model's passes is not estimated.
  const PlannedModel* auxiliary_ = nullptr;
  bool is_draft_ = false;
  std::optional<Runtime> engine_;
};

}  // namespace pintpot
