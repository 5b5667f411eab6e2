#include "generate/draft_model.h"

#include "os/machine.h"

namespace pintpot {

DraftModel::DraftModel(const std::string& name, ModelFiles& target, const ModelFacts& facts,
                       const ResourceOptions& resources) {
  naming("--draft-model", [&] {
    files_ = std::make_unique<ModelFiles>(ModelOptions{.model = name}, target.progress());
    model_ = std::make_unique<PlannedModel>(*files_, InferenceOptions(), resources, PlannedModel::Output::kLogits);
    require_same_vocabulary(target, facts, *files_, model_->facts(), Padding::kMayDiffer);
  });
}

Budgets DraftModel::take_share(Workload work, const Budgets& budgets, const Plan& target) {
  const uint64_t budget = budgets.memory;
  // All that it drafts may be taken back. Its own few guesses come from echoes.
  work.most_uncommitted = work.speculation.most + 1;
  work.speculation = {.most = 3, .always = true, .by_self_draft = false};
  work.longest_sequence = std::min(work.longest_sequence, model_->facts().context);
  work.longest_source = std::min(work.longest_source, model_->facts().context);
  // It keeps a cache for each of the target's sequences, however few it runs at once.
  work.cached_sequences = target.sequences;
  model_->declare(work, 0, 0);
  const auto [target_gpu, own_gpu] = share_gpu(target, model_->plan_within(kUnlimitedBudgets), budgets.gpu, 7);
  const Plan ample = model_->plan_within({kUnlimitedBudgets.memory, own_gpu});
  const uint64_t needed = joint_minimum(target, ample);
  minimum_bytes_ = require_budget(budget, needed, std::min(needed, target.overhead_bytes + ample.overhead_bytes));

  const uint64_t typical_cache =
      ample.cache.memory_bytes() * work.likely_tokens() / std::max<size_t>(work.tasks * work.longest_sequence, 1);
  const uint64_t wanted =
      ample.weights.resident_bytes + ample.arena.bytes + std::min(typical_cache, ample.cache.memory_bytes());
  const uint64_t share = std::min(wanted + wanted / 8 + 4 * kMiB, (budget - needed) * 7 / 8);
  model_->fit_within({ample.minimum_bytes + share, own_gpu});
  return {target.minimum_bytes + budget - needed - share, target_gpu};
}

void DraftModel::add_to(JobPlan& plan, uint64_t budget) const {
  JobPlan own = model_->plan();
  own.estimated_seconds = 0;
  add_companion(plan, std::move(own), "draft model", budget, minimum_bytes_);
}

void DraftModel::while_running(FunctionRef<void(std::optional<Speculator::DraftRunner>)> body) {
  JobSummary unused;
  model_->run(unused, [&](Engine& engine) {
    body(Speculator::DraftRunner{engine, model_->facts().vocabulary, model_->facts().context});
  });
}

}  // namespace pintpot
