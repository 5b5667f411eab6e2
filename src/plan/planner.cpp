// The planner starts from the smallest sizes, with everything streamed or spilled that can be. That plan's ledger gives
// the smallest budget. Then it spends what is spare, in two steps:
//   1. grow: double the sizes of the working space, by a policy of growth.h, within part of the spare memory;
//   2. fill: in each tier, keep resident first the data that passes write, then the weights, then the rest of the
//   cache.
#include "plan/planner.h"

#include <format>
#include <ranges>

#include "plan/pools.h"

namespace pintpot {
namespace {

/// One model's request, with the sizes and the plan chosen for it so far.
struct Candidate {
  explicit Candidate(const PlanRequest& asked) : request(asked) {
    if (request.training) frozen = frozen_part(request.training->graph, request.inference.has_value());
  }

  /// The nodes whose weights are read from the checkpoint.
  const Graph& stored() const { return frozen ? *frozen : request.inference->graph; }

  const PlanRequest& request;
  std::optional<Graph> frozen;
  Sizes sizes;
  Plan plan;
};

/// A plan with these sizes, in which everything streams or spills that can.
Plan outline(const Candidate& model, const Sizes& sizes, const Machine& machine) {
  const auto& inference = model.request.inference;
  const auto& training = model.request.training;
  const uint64_t panel_bytes = machine.gpu ? machine.gpu->spec.panel_bytes() : sizes.panel_bytes;
  Plan plan{.threads = machine.threads,
            .scratch_bytes_each = sizes.scratch_bytes,
            .weights = cut_into_panels(model.stored(), panel_bytes, training ? kInt8BlockRows : 1)};
  plan.weights.ring_slots = sizes.ring_slots;
  plan.weights.readers = std::min(sizes.ring_slots, kMostReaders);
  std::vector<GpuPass> passes;
  if (training) {
    const TrainingPlan& pools = plan.training.emplace(outline_training(*training, sizes, machine));
    passes.push_back(
        {training->graph.graph, pools.rows, pools.cache.pages, pools.block_bytes, count_steps(training->graph)});
  }
  if (inference) {
    const auto offsets = training ? std::span(plan.training->parameter_offsets) : std::span<uint64_t>();
    const InferencePlan& pools = plan.inference.emplace(outline_inference(*inference, sizes, offsets));
    passes.push_back({inference->graph, pools.rows, pools.cache.pages});
  }
  if (machine.gpu) plan.gpu = outline_gpu(model.stored(), passes, *machine.gpu, sizes.gpu_slots, plan.weights);
  return plan;
}

/// All of one model's reservations.
Ledger ledger_of(const PlanRequest& request, const Plan& plan) {
  Ledger ledger = request.reserved;
  ledger.reserve("thread stacks", (plan.threads + plan.weights.readers) * kThreadBytes, Phase::kRun);
  ledger.reserve("kernel scratch", plan.threads * plan.scratch_bytes_each, Phase::kRun);
  reserve_weights(plan.weights, ledger);
  if (plan.gpu) reserve_gpu(*plan.gpu, ledger);
  const size_t tokens = std::max(plan.inference ? std::max(plan.inference->rows.all, plan.inference->rows.source) : 0,
                                 plan.training ? plan.training->rows.all + plan.training->rows.source : 0);
  ledger.reserve(std::format("activations of {} tokens a pass", tokens), plan.arena_bytes(), Phase::kRun,
                 plan.compute_tier());
  if (request.inference) reserve_inference(*request.inference, plan, ledger);
  if (request.training) reserve_training(*request.training, plan, ledger);
  return ledger;
}

/// The bytes of weights that a plan does not yet keep in `tier`, and could use there.
uint64_t missing_weights(const Plan& plan, Tier tier) {
  if (tier == Tier::kGpu) return plan.gpu->nonresident_bytes();
  return plan.gpu && plan.gpu->nonresident_bytes() == 0 ? 0 : plan.weights.nonresident_bytes();
}

class Planner {
 public:
  Planner(std::span<const PlanRequest> requests, const Machine& machine)
      : machine_(machine), models_(requests.begin(), requests.end()) {}

  std::vector<Plan> plan() {
    const KernelSet kernels = supported_kernels(machine_.gpu ? BackendKind::kGpu : BackendKind::kCpu);
    for (const Candidate& model : models_) {
      if (model.request.inference) model.request.inference->graph.require_kernels(kernels);
      if (model.request.training) model.request.training->graph.training.require_kernels(kernels);
    }
    start_from_smallest();
    const Ledger smallest = ledger();
    for (const Tier tier : std::views::reverse(tiers_)) smallest.require(machine_.budget_of(tier), tier);

    if (!fits_resident_training()) {
      grow_and_fill();
      if (should_shard()) plan_sharded();
    }

    const Ledger planned = ledger();
    std::vector<Plan> plans;
    for (Candidate& model : models_) {
      model.plan.ledger = planned;
      model.plan.smallest = smallest;
      plans.push_back(std::move(model.plan));
    }
    return plans;
  }

 private:
  Ledger ledger() const {
    Ledger all;
    for (const Candidate& model : models_) all.add(ledger_of(model.request, model.plan), model.request.label);
    return all;
  }

  uint64_t spare(Tier tier) const {
    return machine_.budget_of(tier) - ledger().total(Phase::kRun, tier) - (tier == tiers_.front() ? set_aside_ : 0);
  }

  void resize(Candidate& model, const Sizes& sizes) const {
    model.sizes = sizes;
    model.plan = outline(model, sizes, machine_);
  }

  void start_from_smallest() {
    for (Candidate& model : models_) resize(model, smallest_sizes(model.request));
  }

  /// Training on the CPU needs no search if everything fits at ample sizes. Otherwise this changes nothing.
  bool fits_resident_training() {
    Candidate& model = models_.front();
    if (models_.size() > 1 || model.request.inference || machine_.gpu) return false;
    resize(model, resident_training_sizes(model.request, machine_));
    if (ledger().total(Phase::kRun) <= machine_.budget) {
      fill(Tier::kRam);
      if (model.plan.training->spilled_bytes() == 0 && !model.plan.weights.reads_every_pass()) return true;
    }
    start_from_smallest();
    return false;
  }

  void grow_and_fill() {
    // A draft model's weights come before working space, but leave a quarter of the spare memory for that.
    uint64_t draft_bytes = 0;
    for (const Candidate& model : models_) {
      draft_bytes += model.request.is_draft ? missing_weights(model.plan, tiers_.front()) : 0;
    }
    set_aside_ = std::min(draft_bytes, spare(tiers_.front()) / 4 * 3);
    grow_all(!machine_.gpu);
    for (const Tier tier : tiers_) fill(tier);
  }

  /// The programs grow one after another, auxiliary models first. Each may count on an equal part of what is spare.
  void grow_all(bool reads_disk) {
    size_t programs = 0;
    for (const Candidate& model : models_) programs += model.request.inference && model.request.training ? 2 : 1;
    for (Candidate& model : std::views::reverse(models_)) {
      if (model.request.inference) {
        grow(model, inference_policy(model.request, machine_, room_for(model, programs)), programs);
        --programs;
      }
      if (model.request.training) {
        grow(model, training_policy(model.request, machine_, reads_disk), programs);
        if (machine_.gpu) lengthen_training_passes(model);
        --programs;
      }
    }
  }

  /// What a model has for its weights and pools where ops run, if `programs` divide the spare memory.
  uint64_t room_for(const Candidate& model, size_t programs) const {
    const Tier tier = tiers_.front();
    return ledger_of(model.request, model.plan).bytes_in(Phase::kRun, tier) + spare(tier) / programs;
  }

  /// Gives the model these sizes, unless `accept` refuses the ledger that results.
  bool try_sizes(Candidate& model, const Sizes& sizes, FunctionRef<bool(const Ledger&)> accept) const {
    Plan before = std::exchange(model.plan, outline(model, sizes, machine_));
    if (accept(ledger())) {
      model.sizes = sizes;
      return true;
    }
    model.plan = std::move(before);
    return false;
  }

  /// The search. Each round tries to double every size once, and takes the doublings that fit and are cheap enough.
  void grow(Candidate& model, const GrowthPolicy& policy, size_t programs) const {
    std::map<Tier, uint64_t> ceilings;
    for (const Tier tier : tiers_) {
      ceilings[tier] = ledger().total(Phase::kRun, tier) + policy.allowance(spare(tier) / programs, tier);
    }
    uint64_t used = ledger().total(Phase::kRun);
    for (const std::vector<GrowthRule>& rules : policy.stages) {
      double most_cost = policy.first_cost;
      for (bool can_grow = true; std::exchange(can_grow, false); most_cost *= 2) {
        for (const GrowthRule& rule : rules) {
          Sizes larger = model.sizes;
          larger.*rule.size = std::min(2 * larger.*rule.size, rule.limit(model.sizes));
          if (larger.*rule.size <= model.sizes.*rule.size) continue;
          bool fits = false;
          bool is_cheap = false;
          try_sizes(model, larger, [&](const Ledger& trial) {
            fits = std::ranges::all_of(tiers_, [&](Tier tier) {
              return trial.total(Phase::kRun, tier) <= ceilings[tier] / (rule.gains_little ? 2 : 1);
            });
            is_cheap = trial.total(Phase::kRun) <= used + most_cost * rule.worth;
            if (fits && is_cheap) used = trial.total(Phase::kRun);
            return fits && is_cheap;
          });
          if (is_cheap && !fits && policy.stops_when_full && !rule.gains_little) return;
          can_grow |= fits;
        }
      }
    }
  }

  /// Weights that do not fit on the GPU cross the link twice in every training pass. Passes then grow towards a whole
  /// step, for as long as RAM can hold all that would otherwise be on disk.
  void lengthen_training_passes(Candidate& model) const {
    Plan filled = model.plan;
    fill_gpu(model.stored(), spare(Tier::kGpu), filled.weights, *filled.gpu);
    if (filled.gpu->nonresident_bytes() == 0) return;
    const auto stays_off_disk = [&](const Ledger& trial) {
      const uint64_t on_disk = model.plan.training->spilled_bytes() + model.plan.weights.streamed_bytes;
      return trial.total(Phase::kRun, Tier::kGpu) + set_aside_ <= machine_.gpu->bytes &&
             trial.total(Phase::kRun) + on_disk <= machine_.budget;
    };
    const TrainingLimits& limits = model.request.training->limits;
    for (Sizes longer = model.sizes; longer.training_rows < std::max(limits.step_tokens, limits.step_source_tokens);) {
      longer.training_rows *= 2;
      if (!try_sizes(model, longer, stays_off_disk)) return;
    }
  }

  void fill(Tier tier) {
    keep_written_data(tier);
    keep_weights(tier);
    keep_other_pages(tier);
  }

  void keep_written_data(Tier tier) {
    const auto left = [&] { return spare(tier); };
    for (Candidate& model : std::views::reverse(models_)) {
      if (model.request.inference) keep_likely_cache(*model.request.inference, tier, left, model.plan);
      if (model.request.training) keep_training_state(tier, left, *model.plan.training);
    }
    set_aside_ = 0;
  }

  /// A draft model takes all that it can use. The others divide the rest in proportion to the weights that they lack,
  /// so that the disk has work during each model's passes.
  void keep_weights(Tier tier) {
    uint64_t all_missing = 0;
    for (const Candidate& model : models_) all_missing += missing_weights(model.plan, tier);
    for (Candidate& model : std::views::reverse(models_)) {
      Plan& plan = model.plan;
      const uint64_t missing = missing_weights(plan, tier);
      uint64_t room = spare(tier);
      if (!model.request.is_draft && missing < all_missing) room = static_cast<double>(room) * missing / all_missing;
      all_missing -= missing;
      if (plan.inference && tier == plan.compute_tier()) {
        plan.inference->pass_cost = PassCost(model.request.inference->graph, room);
      }
      if (tier == Tier::kGpu) {
        fill_gpu(model.stored(), room, plan.weights, *plan.gpu);
      } else if (!plan.gpu || plan.gpu->nonresident_bytes() > 0) {
        // Weights that go on to a GPU are pinned, which mapped pages cannot be.
        place_weights(model.stored(), room, plan.gpu ? kUnmappable : model.request.file_bytes, plan.weights);
      }
    }
  }

  void keep_other_pages(Tier tier) {
    const auto left = [&] { return spare(tier); };
    for (Candidate& model : models_) {
      if (model.request.inference) keep_whole_cache(*model.request.inference, tier, left, model.plan);
    }
  }

  bool should_shard() const {
    const Candidate& model = models_.front();
    const auto& training = model.request.training;
    return training && training->limits.ranks > 1 && training->limits.may_shard_weights && !machine_.gpu &&
           models_.size() == 1 && model.plan.weights.reads_every_pass();
  }

  /// Plans again, with the ranks holding the frozen weights between them, as in ZeRO-3. A byte of a shard saves every
  /// rank two reads in each pass. So if the shards can hold all the weights, they come before everything else.
  void plan_sharded() {
    start_from_smallest();
    Candidate& model = models_.front();
    const size_t ranks = model.request.training->limits.ranks;
    const uint64_t whole_shard = shard_weights(model.stored(), model.plan.weights, ranks).bytes;
    const bool holds_all = whole_shard <= spare(Tier::kRam);
    set_aside_ = holds_all ? whole_shard : 0;
    grow_all(!holds_all);
    keep_written_data(Tier::kRam);
    place_sharded_weights(model.stored(), spare(Tier::kRam), model.request.file_bytes, ranks, holds_all,
                          model.plan.weights);
    keep_other_pages(Tier::kRam);
  }

  const Machine& machine_;
  const std::vector<Tier> tiers_ = machine_.tiers();
  std::vector<Candidate> models_;
  /// Memory in the first tier that is promised to weights, and that nothing before keep_weights() may take.
  uint64_t set_aside_ = 0;
};

}  // namespace

std::vector<Plan> make_plans(std::span<const PlanRequest> models, const Machine& machine) {
  return Planner(models, machine).plan();
}

Ledger smallest_ledger(const PlanRequest& model, const Machine& machine) {
  return ledger_of(model, outline(Candidate(model), smallest_sizes(model), machine));
}

}  // namespace pintpot
