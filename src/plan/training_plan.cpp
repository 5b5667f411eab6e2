#include "plan/training_plan.h"

#include <set>

#include "backends/workspace.h"
#include "graph/experts.h"
#include "os/file.h"
#include "plan/budget.h"
#include "plan/shards.h"
#include "plan/training_layout.h"
#include "plan/weights.h"

namespace pintpot {
namespace {

/// Matmuls are at full speed long before this; longer passes only hide a slower disk.
constexpr size_t kAmpleTrainingRows = 1024;

/// The choices that trade memory for speed. As constructed, they are the smallest that work.
struct TrainingChoices {
  size_t rows = 16;
  /// See lay_out_program().
  uint64_t window = 256 * kKiB;
  uint64_t panel_bytes = 512 * kKiB;
  size_t ring_slots = 2;
  size_t scratch_bytes = kMinTrainingScratchBytes;
  size_t gpu_slots = 2;
};

/// The graph without the nodes whose weight a parameter always stands in for.
Graph frozen_part(const TrainingGraph& training) {
  std::set<WeightId> read;
  for (const Program* program : {training.training.get(), training.reference.get()}) {
    if (program == nullptr) continue;
    for (const Instruction& instruction : program->instructions) {
      if (instruction.op.traits().weight != WeightUse::kNone && !instruction.parameter) read.insert(instruction.weight);
    }
  }
  Graph graph = training.graph;
  std::erase_if(graph.nodes, [&](const Node& node) {
    return node.weight ? !read.contains(*node.weight) : !node.op.is<op::Experts>();
  });
  // An encoder is read as often as a decoder here, so neither comes first.
  for (Node& node : graph.nodes) node.rows = Rows::kAll;
  return graph;
}

TrainingLayout place_parameters(const std::vector<Parameter>& parameters, size_t ranks) {
  const auto group_of = [](const Parameter& parameter) {
    return !parameter.decays ? 0 : (parameter.role < Parameter::Role::kWhole ? 1 : 2);
  };
  TrainingLayout layout{std::vector<uint64_t>(parameters.size())};
  uint64_t end = 0;
  for (const int group : {0, 1, 2}) {
    for (size_t index = 0; index < parameters.size(); ++index) {
      const Parameter& parameter = parameters[index];
      if (group_of(parameter) != group) continue;
      layout.parameter_offsets[index] = end;
      end += round_up(parameter.elements() * sizeof(float), kIoAlignment);
      if (group == 1) continue;
      const uint64_t bytes = std::min(parameter.elements(), std::max(kBlockRows * parameter.shape.back(), 512 * kKiB));
      layout.block_bytes = std::max(layout.block_bytes, round_up(bytes * sizeof(float), kIoAlignment) + kIoAlignment);
    }
    if (group == 0) layout.undecayed_bytes = end = round_up(end, kChunkBytes);
  }
  layout.ranks = ranks;
  const uint64_t share = std::min(end, ceil_div(end, ranks * kChunkBytes) * kChunkBytes);
  for (size_t part = 0; part < kPartCount; ++part) layout.regions[part].bytes = layout.is_sharded(part) ? share : end;
  return layout;
}

class TrainingPlanner {
 public:
  TrainingPlanner(const TrainingGraph& graph, const TrainingLimits& limits, const Machine& machine)
      : graph_(graph), frozen_(frozen_part(graph)), limits_(limits), machine_(machine) {
    for (const Node& node : graph.graph.nodes) {
      const auto* attention = node.op.as<op::Attention>();
      if (attention == nullptr) continue;
      page_bytes_ = std::max(page_bytes_, attention->shape.page_bytes());
      smallest_.scratch_bytes =
          std::max(smallest_.scratch_bytes, round_up(attention_gradient_scratch(attention->shape), kIoAlignment));
    }
  }

  TrainingPlan plan() const {
    const TrainingPlan smallest = essentials(smallest_).plan;
    const uint64_t minimum = require_budget(machine_.budget, std::max(smallest.planned_bytes, limits_.setup_bytes),
                                            std::max(smallest.overhead_bytes, limits_.setup_bytes));
    Draft draft = gpu_ ? on_gpu(smallest) : on_cpu(smallest);
    draft.plan.minimum_bytes = minimum;
    draft.plan.planned_bytes = std::max(draft.plan.planned_bytes, limits_.setup_bytes);
    draft.plan.layout = std::make_shared<TrainingLayout>(std::move(draft.layout));
    return std::move(draft.plan);
  }

 private:
  struct Draft {
    TrainingPlan plan;
    TrainingLayout layout;
  };

  Draft on_cpu(const TrainingPlan& smallest) const {
    TrainingChoices ample = smallest_;
    ample.rows = kAmpleTrainingRows;
    ample.panel_bytes = 2 * kMiB;
    ample.ring_slots = kMostReaders;
    ample.scratch_bytes = std::max(ample.scratch_bytes, machine_.ample_scratch_bytes);
    Draft draft = essentials(ample);
    if (draft.plan.planned_bytes <= machine_.budget && share_out(draft)) return draft;
    draft = essentials(choose(smallest, machine_.budget - smallest.planned_bytes));
    share_out(draft);
    const bool shards = limits_.ranks > 1 && limits_.may_shard_weights && reads_every_pass(draft.plan.weights);
    return shards ? sharded(smallest) : draft;
  }

  /// The GPU takes saved activations and then weights, since those cross the link once each way and these twice one
  /// way. Parameters and the optimizer stay in RAM, which goes on with what is left of both.
  Draft on_gpu(const TrainingPlan& smallest) const {
    const uint64_t minimum = require_gpu_budget(gpu_->bytes, smallest.gpu->bytes(), gpu_->spec.context_bytes());
    Draft draft = essentials(lengthened(choose(smallest, machine_.budget - smallest.planned_bytes, 8)));
    auto& [plan, layout] = draft;
    GpuPlan& gpu = *plan.gpu;
    gpu.minimum_bytes = minimum;

    // No buffer may lie across the end.
    uint64_t& kept = layout.saved_on_gpu;
    const auto consider = [&](uint64_t end) { kept = end <= gpu.spare() ? std::max(kept, end) : kept; };
    consider(layout.training.saved_bytes);
    for (const Placement& placement : layout.training.buffers) {
      if (placement.home && placement.home->region == kSavedRegion) consider(placement.home->offset);
    }
    gpu.pool_bytes += kept;
    layout.regions[kSavedRegion].bytes -= kept;
    fill_gpu(frozen_, plan.weights, gpu);
    settle(draft);
    fill_regions(draft);
    if (!gpu.holds_all_weights()) place_weights(frozen_, spare_in(draft), kUnmappable, plan.weights);
    settle(draft);
    return draft;
  }

  /// Weights that do not fit the GPU cross the link twice in every pass. So passes then grow towards a whole step, for
  /// as long as what they save stays off the disk.
  TrainingChoices lengthened(TrainingChoices choices) const {
    Draft filled = essentials(choices);
    fill_gpu(frozen_, filled.plan.weights, *filled.plan.gpu);
    if (filled.plan.gpu->holds_all_weights()) return choices;
    while (choices.rows < std::max(limits_.step_tokens, limits_.step_source_tokens)) {
      TrainingChoices longer = choices;
      longer.rows *= 2;
      const TrainingPlan plan = essentials(longer).plan;
      const uint64_t in_memory = plan.planned_bytes + plan.scratch_file_bytes() + plan.weights.streamed_bytes;
      if (plan.gpu->bytes() > gpu_->bytes || in_memory > machine_.budget) break;
      choices = longer;
    }
    return choices;
  }

  /// The longer side of an encoder-decoder gets `rows`, and the other as many as its share of a step suggests.
  void size_pass(size_t rows, TrainingPlan& plan) const {
    const size_t most = std::max({limits_.step_tokens, limits_.step_source_tokens, size_t{1}});
    const auto side = [&](size_t step, size_t longest) {
      return std::max(longest, std::min({step, rows, 2 * rows * step / most}));
    };
    plan.rows.all = side(limits_.step_tokens, limits_.longest_tokens);
    plan.rows.source = side(limits_.step_source_tokens, limits_.longest_source);
    plan.examples = std::max<size_t>(2, std::min(limits_.step_examples, plan.rows.all / 4));
    plan.rows.outputs = plan.rows.all == limits_.longest_tokens ? limits_.most_targets : plan.rows.all;
    if (graph_.tuning.objective == Objective::kReward) plan.rows.outputs = plan.examples;
  }

  /// A plan in which everything streams or spills that can.
  Draft essentials(const TrainingChoices& choices) const {
    Draft draft{
        {.threads = machine_.threads,
         .scratch_bytes_each = choices.scratch_bytes,
         .weights = cut_into_panels(frozen_, gpu_ ? gpu_->spec.panel_bytes() : choices.panel_bytes, kInt8BlockRows)},
        place_parameters(graph_.parameters, limits_.ranks)};
    auto& [plan, layout] = draft;
    size_pass(choices.rows, plan);
    plan.weights.ring_slots = choices.ring_slots;
    plan.weights.readers = std::min(choices.ring_slots, kMostReaders);

    // Between passes the optimizer's chunks go through the arena.
    layout.arena_bytes = kPartCount * kChunkBytes;
    size_t instructions = 0;
    for (const auto& [program, placed] :
         {std::pair(graph_.training.get(), &layout.training), std::pair(graph_.evaluation.get(), &layout.evaluation),
          std::pair(graph_.reference.get(), &layout.reference)}) {
      if (program == nullptr) continue;
      *placed = lay_out_program(*program, plan.rows, layout.parameter_offsets, choices.window);
      layout.arena_bytes = std::max(layout.arena_bytes, placed->arena_bytes);
      instructions += program->instructions.size();
    }
    layout.regions[kSavedRegion].bytes = layout.training.saved_bytes;

    const size_t sides = plan.rows.source > 0 ? 2 : 1;
    layout.cache.layer_offsets.push_back(page_bytes_);
    layout.cache.pages = layout.cache.resident_pages =
        (plan.rows.all + plan.rows.source) / kPageTokens + sides * plan.examples;
    layout.host_arena_bytes = gpu_ ? optimizer_bytes() : layout.arena_bytes;
    plan.arena_bytes = layout.host_arena_bytes + 2 * layout.block_bytes + layout.exchange_bytes() +
                       (gpu_ ? 0 : layout.cache.memory_bytes());

    // The graph, the programs and their layouts, a few copies of each; and the lists of a pass's rows.
    const uint64_t bookkeeping = (graph_.graph.nodes.size() + instructions) * kKiB +
                                 (plan.rows.all + plan.rows.source) * 128 + layout.regions[0].bytes / kChunkBytes * 8;
    plan.overhead_bytes =
        limits_.held_bytes + bookkeeping + plan.threads * choices.scratch_bytes +
        (plan.threads + plan.weights.readers + kCopyThreads + (limits_.ranks > 1 ? 1 : 0)) * kThreadBytes;
    if (gpu_) {
      const GpuNeeds needs{plan.rows, layout.cache.pages, choices.gpu_slots, layout.block_bytes};
      plan.gpu = outline_gpu(graph_.graph, frozen_, *gpu_, needs, plan.weights);
      plan.gpu->pool_bytes = layout.arena_bytes + layout.cache.memory_bytes();
      plan.gpu->record_bytes += instructions * 4 * kKiB;
      plan.overhead_bytes += plan.gpu->host_bytes();
    }
    settle(draft);
    return draft;
  }

  /// Chunks for each thread, or any one factor.
  uint64_t optimizer_bytes() const {
    uint64_t bytes = machine_.threads * kPartCount * kChunkBytes;
    for (const Parameter& parameter : graph_.parameters) {
      if (parameter.role >= Parameter::Role::kWhole) continue;
      bytes = std::max(bytes, round_up(parameter.elements() * sizeof(float), kIoAlignment));
    }
    return bytes;
  }

  /// Gives the regions their places in the scratch file, and totals everything.
  static void settle(Draft& draft) {
    TrainingPlan& plan = draft.plan;
    plan.state = plan.saved = {};
    for (size_t index = 0; index < kRegionCount; ++index) {
      RegionPlan& region = draft.layout.regions[index];
      region.file_offset = plan.scratch_file_bytes();
      Split& split = index == kSavedRegion ? plan.saved : plan.state;
      split.resident += region.resident_bytes;
      split.spilled += region.bytes - region.resident_bytes;
    }
    plan.planned_bytes = plan.overhead_bytes + plan.arena_bytes + plan.weights.resident_bytes +
                         plan.weights.shares.bytes + plan.weights.ring_bytes() + plan.state.resident +
                         plan.saved.resident;
  }

  /// Doubles each choice in turn, for as long as it helps and the essentials grow by no more than a share of `spare`.
  TrainingChoices choose(const TrainingPlan& smallest, uint64_t spare, size_t ample_slots = 32) const {
    const auto share_of = [](uint64_t room) { return std::max(std::min(room, 512 * kMiB), room / 3); };
    const auto is_allowed = [&](const TrainingPlan& plan) {
      return plan.planned_bytes <= smallest.planned_bytes + share_of(spare) &&
             (!gpu_ || plan.gpu->bytes() <= smallest.gpu->bytes() + share_of(smallest.gpu->spare()));
    };
    const size_t step_rows = std::max(limits_.step_tokens, limits_.step_source_tokens);
    const size_t longest = std::max(limits_.longest_tokens, limits_.longest_source);
    TrainingChoices choices = smallest_;
    // First what keeps the disk ahead of one pass, and only then longer passes.
    for (const auto& [most_rows, most_slots] :
         {std::pair<size_t, size_t>{kAmpleTrainingRows / 2, 8}, {kAmpleTrainingRows / 2, 32}, {kMostRows, 32}}) {
      for (bool grew = true; grew;) {
        grew = false;
        const auto grow = [&](size_t TrainingChoices::* choice, size_t most) {
          TrainingChoices larger = choices;
          larger.*choice = std::min(2 * choices.*choice, most);
          if (larger.*choice <= choices.*choice || !is_allowed(essentials(larger).plan)) return;
          choices = larger;
          grew = true;
        };
        grow(&TrainingChoices::scratch_bytes, machine_.ample_scratch_bytes);
        grow(&TrainingChoices::panel_bytes, 2 * kMiB);
        grow(&TrainingChoices::ring_slots, std::min(most_slots, ample_slots));
        grow(&TrainingChoices::gpu_slots, gpu_ ? 4 : 0);
        // Room for the widest activation, and for some more behind it.
        grow(&TrainingChoices::window, 2 * sizeof(float) * std::max(choices.rows, longest) * widest_input_);
        grow(&TrainingChoices::rows, std::min(step_rows, most_rows));
      }
    }
    return choices;
  }

  uint64_t spare_in(const Draft& draft) const { return machine_.budget - draft.plan.planned_bytes; }

  /// The optimizer's copies are not hidden behind any matmul, and a saved activation is written as well as read.
  void fill_regions(Draft& draft) const {
    using enum Part;
    for (const size_t index : {static_cast<size_t>(kGradients), static_cast<size_t>(kValues),
                               static_cast<size_t>(kFirstMoments), static_cast<size_t>(kSecondMoments), kSavedRegion}) {
      RegionPlan& region = draft.layout.regions[index];
      region.resident_bytes = std::min(region.bytes, round_down(spare_in(draft), kIoAlignment));
      settle(draft);
    }
  }

  /// Gives the rest of the budget to what saves most waiting for each byte, and returns whether all is resident.
  bool share_out(Draft& draft) const {
    fill_regions(draft);
    place_weights(frozen_, spare_in(draft), machine_.file_bytes, draft.plan.weights);
    settle(draft);
    return draft.plan.scratch_file_bytes() == 0 && !reads_every_pass(draft.plan.weights);
  }

  /// A byte of a rank's share spares every rank two reads in a pass, so if the shares can hold all the weights they
  /// come first. If not, they take what a rank would have kept for itself.
  Draft sharded(const TrainingPlan& smallest) const {
    const uint64_t beyond = machine_.budget - smallest.planned_bytes;
    const uint64_t whole_share = shard_weights(frozen_, smallest.weights, limits_.ranks).bytes;
    const uint64_t reserved = whole_share <= beyond ? whole_share : 0;
    // Another rank answers more evenly than a disk, so a short ring will do.
    Draft draft = essentials(choose(smallest, beyond - reserved, reserved > 0 ? 8 : 32));
    draft.plan.weights.shares.bytes = reserved;
    settle(draft);
    fill_regions(draft);

    const WeightPlan bare = draft.plan.weights;
    const uint64_t room = spare_in(draft) + reserved;
    const auto keeping = [&](uint64_t own_room) {
      WeightPlan weights = bare;
      place_weights(frozen_, own_room, machine_.file_bytes, weights);
      const uint64_t left =
          room + bare.resident_bytes + bare.ring_bytes() - weights.resident_bytes - weights.ring_bytes();
      weights.shares = shard_weights(frozen_, weights, limits_.ranks, left);
      return weights;
    };
    // Each rank keeps as much for itself as leaves room for its share of the rest. Experts need a few frames anyway.
    uint64_t fitting = reserved > 0 || bare.experts.panels == 0 ? 0 : room / 8;
    for (uint64_t step = room / 2; reserved > 0 && step > room / 1024; step /= 2) {
      const WeightPlan weights = keeping(fitting + step);
      if (!reads_every_pass(weights) || weights.shares.held_share() == 1) fitting += step;
    }
    draft.plan.weights = keeping(fitting);
    settle(draft);
    return draft;
  }

  size_t find_widest_input() const {
    size_t widest = 0;
    for (const Node& node : graph_.graph.nodes) {
      if (node.is_matmul()) widest = std::max(widest, graph_.graph.weights[*node.weight].columns);
    }
    return widest;
  }

  const TrainingGraph& graph_;
  const Graph frozen_;
  const TrainingLimits& limits_;
  const Machine& machine_;
  const std::optional<GpuBudget>& gpu_ = machine_.gpu;
  const size_t widest_input_ = find_widest_input();
  uint64_t page_bytes_ = 0;
  TrainingChoices smallest_;
};

}  // namespace

TrainingPlan plan_training(const TrainingGraph& graph, const TrainingLimits& limits, const Machine& machine) {
  return TrainingPlanner(graph, limits, machine).plan();
}

/// The elements of experts that an instruction multiplies each row by.
static uint64_t expert_elements(const Op& any) {
  const op::Experts* experts = any.as<op::Experts>();
  if (const auto* saving = any.as<op::ExpertsWithGates>()) experts = &saving->op;
  if (const auto* back = any.as<op::ExpertsBackward>()) experts = &back->op;
  return experts != nullptr ? experts->set->chosen * experts->set->elements() : 0;
}

double training_operations(const TrainingGraph& graph, const RowCounts& rows) {
  double elements = 0;
  for (const Program* program : {graph.training.get(), graph.reference.get()}) {
    if (program == nullptr) continue;
    for (const Instruction& instruction : program->instructions) {
      const double count = rows.of(instruction.rows);
      elements += count * expert_elements(instruction.op);
      const bool is_head = instruction.op.is<op::CrossEntropy>();
      if (instruction.op.traits().weight == WeightUse::kPanels) {
        const Weight& weight = graph.graph.weights[instruction.weight];
        const bool goes_both_ways = is_head && program == graph.training.get();
        elements +=
            count * weight.rows * weight.columns * ((goes_both_ways ? 2 : 1) + (instruction.parameter ? 0.5 : 0));
      }
      for (const auto* operands : {&instruction.inputs, &instruction.outputs}) {
        for (const BufferId id : *operands) {
          if (id == kNoBuffer || !program->buffers[id].factor) continue;
          elements += count * program->buffers[id].factor->rank * program->buffers[id].width;
        }
      }
    }
  }
  return 2 * elements;
}

}  // namespace pintpot
