#pragma once

#include "generate/companion.h"
#include "generate/speculator.h"

namespace pintpot {

/// `--draft-model`: a second model inside the job's budget.
class DraftModel {
 public:
  /// Throws InputError if its tokens are not those of `target`.
  DraftModel(const std::string& name, ModelFiles& target, const ModelFacts& facts, const ResourceOptions& resources);

  /// It is only useful while it is resident, so it takes that much of the budgets first, and returns the target's part.
  /// `target` is any of the target's plans. Throws BudgetError.
  Budgets take_share(Workload work, const Budgets& budgets, const Plan& target);
  void add_to(JobPlan& plan, uint64_t budget) const;
  void start() { model_->start(); }
  void while_running(FunctionRef<void(std::optional<Speculator::DraftRunner>)> body);

 private:
  std::unique_ptr<ModelFiles> files_;
  std::unique_ptr<PlannedModel> model_;
  uint64_t minimum_bytes_ = 0;
};

}  // namespace pintpot
