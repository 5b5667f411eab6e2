#include <set>

#include "ops/experts.h"
#include "plan/pools.h"

namespace pintpot {
namespace {

/// Parameters with no weight decay come first, then the other factors, then the fully trained matrices.
void place_parameters(const std::vector<Parameter>& parameters, TrainingPlan& plan) {
  enum class Group { kUndecayed, kFactors, kWhole };
  using enum Group;
  const auto group_of = [](const Parameter& parameter) {
    return !parameter.decays ? kUndecayed : (parameter.role < Parameter::Role::kWhole ? kFactors : kWhole);
  };
  plan.parameter_offsets.resize(parameters.size());
  uint64_t end = 0;
  for (const Group group : {kUndecayed, kFactors, kWhole}) {
    for (size_t index = 0; index < parameters.size(); ++index) {
      const Parameter& parameter = parameters[index];
      if (group_of(parameter) != group) continue;
      plan.parameter_offsets[index] = end;
      end += round_up(parameter.elements() * sizeof(float), kIoAlignment);
      if (group == kFactors) continue;
      const uint64_t block = std::min(parameter.elements(), std::max(kBlockRows * parameter.shape.back(), 512 * kKiB));
      plan.block_bytes = std::max(plan.block_bytes, round_up(block * sizeof(float), kIoAlignment) + kIoAlignment);
    }
    if (group == kUndecayed) plan.undecayed_bytes = end = round_up(end, kChunkBytes);
  }
  const uint64_t shard = std::min(end, ceil_div(end, plan.ranks * kChunkBytes) * kChunkBytes);
  for (size_t part = 0; part < kPartCount; ++part) plan.regions[part].bytes = plan.is_sharded(part) ? shard : end;
}

/// The longer side of an encoder-decoder gets `rows`, and the other side a number in proportion to its tokens.
void size_pass(const PlanRequest::Training& request, size_t rows, TrainingPlan& plan) {
  const TrainingLimits& limits = request.limits;
  const size_t most = std::max({limits.step_tokens, limits.step_source_tokens, size_t{1}});
  const auto side = [&](size_t step, size_t longest) {
    return std::max(longest, std::min({step, rows, 2 * rows * step / most}));
  };
  plan.rows.all = side(limits.step_tokens, limits.longest_tokens);
  plan.rows.source = side(limits.step_source_tokens, limits.longest_source);
  plan.examples = std::max<size_t>(2, std::min(limits.step_examples, plan.rows.all / 4));
  plan.rows.outputs = plan.rows.all == limits.longest_tokens ? limits.most_targets : plan.rows.all;
  if (request.graph.tuning.objective == Objective::kReward) plan.rows.outputs = plan.examples;
}

/// Beside a GPU, the optimizer needs a chunk of each Part for every thread, or room for any one factor.
uint64_t optimizer_bytes(const std::vector<Parameter>& parameters, size_t threads) {
  uint64_t bytes = threads * kPartCount * kChunkBytes;
  for (const Parameter& parameter : parameters) {
    if (parameter.role >= Parameter::Role::kWhole) continue;
    bytes = std::max(bytes, round_up(parameter.elements() * sizeof(float), kIoAlignment));
  }
  return bytes;
}

void place_regions_in_file(TrainingPlan& plan) {
  uint64_t end = 0;
  for (RegionPlan& region : plan.regions) {
    region.file_offset = end;
    end += region.spilled_bytes();
  }
}

/// Keeps the longest start of the saved activations that fits in `room` and ends between two buffers.
void keep_saved_on_gpu(uint64_t room, TrainingPlan& plan) {
  const auto consider = [&](uint64_t end) { plan.saved_on_gpu = std::max(plan.saved_on_gpu, end <= room ? end : 0); };
  consider(plan.training.saved_bytes);
  for (const Placement& placement : plan.training.values) {
    if (placement.home && placement.home->region == kSavedRegion) consider(placement.home->offset);
  }
  plan.regions[kSavedRegion].bytes -= plan.saved_on_gpu;
}

}  // namespace

Graph frozen_part(const TrainingGraph& training, bool keeps_trained) {
  std::set<WeightId> read;
  for (const Node& node : (training.needs_reference() ? training.graph : training.training).nodes) {
    if (node.reads_checkpoint()) read.insert(*node.weight);
  }
  Graph graph = training.graph;
  std::erase_if(graph.nodes, [&](const Node& node) {
    return node.weight ? !keeps_trained && !read.contains(*node.weight) : node.op.traits().experts == nullptr;
  });
  // Training reads an encoder as often as a decoder, so neither is kept resident before the other.
  for (Node& node : graph.nodes) node.rows = Rows::kAll;
  return graph;
}

size_t count_steps(const TrainingGraph& training) {
  return training.training.nodes.size() + training.evaluation.nodes.size();
}

TrainingPlan outline_training(const PlanRequest::Training& request, const Sizes& sizes, const Machine& machine) {
  const TrainingGraph& graph = request.graph;
  TrainingPlan plan{.ranks = request.limits.ranks};
  place_parameters(graph.parameters, plan);
  size_pass(request, sizes.training_rows, plan);

  const auto lay_out = [&](const Graph& program) {
    return lay_out_program(program, plan.rows, plan.parameter_offsets, sizes.copy_window);
  };
  plan.training = lay_out(graph.training);
  plan.evaluation = lay_out(graph.evaluation);
  if (graph.needs_reference()) plan.reference = lay_out(graph.graph);
  // Between passes, the optimizer's chunks go through the arena.
  plan.arena_bytes = std::max(
      {kPartCount * kChunkBytes, plan.training.arena_bytes, plan.evaluation.arena_bytes, plan.reference.arena_bytes});
  plan.host_arena_bytes = machine.gpu ? optimizer_bytes(graph.parameters, machine.threads) : plan.arena_bytes;
  plan.regions[kSavedRegion].bytes = plan.training.saved_bytes;
  place_regions_in_file(plan);

  uint64_t page_bytes = 0;
  for (const Node& node : graph.graph.nodes) {
    const auto attention = node.op.traits().kv_layer;
    if (attention) page_bytes = std::max(page_bytes, attention->shape.page_bytes());
  }
  plan.cache.layer_offsets.push_back(page_bytes);
  // Each side of each example may end in a partly filled page.
  const size_t partial_pages = (plan.rows.source > 0 ? 2 : 1) * plan.examples;
  plan.cache.pages = plan.cache.resident_pages = (plan.rows.all + plan.rows.source) / kPageTokens + partial_pages;
  return plan;
}

void reserve_training(const PlanRequest::Training& request, const Plan& plan, Ledger& ledger) {
  using enum Phase;
  const TrainingPlan& pools = *plan.training;
  const uint64_t tables = (pools.rows.all + pools.rows.source) * 128 + pools.part_bytes() / kChunkBytes * 8;
  // A kilobyte covers a few copies of a node and of its layout.
  const size_t nodes = request.graph.graph.nodes.size() + count_steps(request.graph);
  ledger.reserve("graph and index tables", nodes * kKiB + tables, kRun);
  ledger.reserve("thread stacks", (kCopyThreads + (pools.ranks > 1 ? 1 : 0)) * kThreadBytes, kRun);
  ledger.reserve("keys and values of one layer", pools.cache.memory_bytes(), kRun, plan.compute_tier());
  ledger.reserve("optimizer buffers",
                 (plan.gpu ? pools.host_arena_bytes : 0) + 2 * pools.block_bytes + pools.exchange_bytes(), kRun);
  if (plan.gpu) ledger.reserve("saved activations", pools.saved_on_gpu, kRun, Tier::kGpu);
  for (size_t index = 0; index < kRegionCount; ++index) {
    const char* name = index == kSavedRegion ? "saved activations" : "adapter, gradients and moments";
    ledger.reserve(name, pools.regions[index].resident_bytes, kRun);
    ledger.reserve(name, pools.regions[index].spilled_bytes(), kRun, Tier::kDisk);
  }
}

void keep_training_state(Tier tier, Spare spare, TrainingPlan& plan) {
  // Parameters and the optimizer never live on the GPU.
  if (tier == Tier::kGpu) return keep_saved_on_gpu(spare(), plan);
  // The optimizer's regions come first, because no matmul hides their copies.
  using enum Part;
  for (const size_t index : {static_cast<size_t>(kGradients), static_cast<size_t>(kValues),
                             static_cast<size_t>(kFirstMoments), static_cast<size_t>(kSecondMoments), kSavedRegion}) {
    RegionPlan& region = plan.regions[index];
    region.resident_bytes = std::min(region.bytes, round_down(spare(), kIoAlignment));
  }
  place_regions_in_file(plan);
}

}  // namespace pintpot
