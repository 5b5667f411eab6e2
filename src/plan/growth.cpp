#include "plan/growth.h"

#include <cmath>

#include "plan/pools.h"

namespace pintpot {
namespace {

constexpr size_t kMostRows = 2048;
constexpr size_t kMostDraftRows = 127;
constexpr uint64_t kAmplePanelBytes = 2 * kMiB;
/// A long ring rides out a disk's pauses, and its slots have left the CPU's caches by the time they are written again.
constexpr size_t kShortRing = 8;
constexpr size_t kLongRing = 32;
constexpr size_t kAmpleGpuSlots = 4;

auto up_to(size_t limit) {
  return [limit](const Sizes& /*sizes*/) { return limit; };
}

/// More sequences share each pass over the weights, until reading their own caches back costs as much.
size_t useful_sequences(const PlanRequest::Inference& request, const CachePlan& cache, uint64_t room) {
  const auto& [graph, limits] = request;
  const uint64_t weights = cut_into_panels(graph, kMiB).streamed_bytes;
  const uint64_t for_caches = std::max(room - std::min(room, weights), weights / 2);
  const uint64_t each =
      typical_pages(cache, limits) * cache.page_bytes() + describe_states(graph, limits.most_uncommitted).slot_bytes;
  return std::min({for_caches / std::max<uint64_t>(each, 1), limits.sequences, kMostSequences});
}

size_t widest_matmul_input(const Graph& graph) {
  size_t widest = 0;
  for (const Node& node : graph.nodes) {
    if (node.is_matmul()) widest = std::max(widest, graph.weights[*node.weight].columns);
  }
  return widest;
}

}  // namespace

Sizes smallest_sizes(const PlanRequest& model) {
  Sizes sizes;
  if (model.inference) sizes.sequences = model.inference->limits.fewest_sequences;
  if (!model.training) return sizes;
  sizes.scratch_bytes = kMinTrainingScratchBytes;
  for (const Node& node : model.training->graph.graph.nodes) {
    const auto attention = node.op.traits().kv_layer;
    if (!attention) continue;
    sizes.scratch_bytes =
        std::max(sizes.scratch_bytes, round_up(attention_gradient_scratch(attention->shape), kIoAlignment));
  }
  return sizes;
}

Sizes resident_training_sizes(const PlanRequest& model, const Machine& machine) {
  Sizes sizes = smallest_sizes(model);
  sizes.training_rows = kAmpleTrainingRows;
  sizes.panel_bytes = kAmplePanelBytes;
  sizes.ring_slots = kMostReaders;
  sizes.scratch_bytes = std::max(sizes.scratch_bytes, machine.ample_scratch_bytes);
  return sizes;
}

GrowthPolicy inference_policy(const PlanRequest& model, const Machine& machine, uint64_t room) {
  const InferenceLimits& limits = model.inference->limits;
  const CachePlan cache = describe_pages(model.inference->graph, limits.longest_sequence);
  const bool on_gpu = machine.gpu.has_value();
  const bool may_stream = !model.is_draft && (on_gpu || machine.budget <= model.file_bytes);
  const size_t most_rows = std::min(std::max(limits.rows, limits.source_rows), may_stream ? kMostRows : kAmpleRows);
  const size_t ample_rows = std::min(most_rows, kAmpleRows);
  const size_t sequences = useful_sequences(*model.inference, cache, room);
  const size_t frames = std::min(sequences * longest_pages(cache, limits, most_rows),
                                 8 * kMiB / std::max<uint64_t>(cache.frame_bytes, 1));

  // Larger panels and speculation wait until the ring keeps every reader busy, and a long ring waits for long passes.
  const auto long_passes = [=](const Sizes& now) { return now.rows >= kAmpleRows ? most_rows : 0; };
  const auto panel_bytes = [](const Sizes& now) { return now.ring_slots >= kMostReaders ? kAmplePanelBytes : 0; };
  const auto ring_slots = [=, is_draft = model.is_draft](const Sizes& now) {
    return on_gpu || is_draft || now.rows < ample_rows ? kShortRing : kLongRing;
  };
  const auto draft_rows = [=, speculation = limits.speculation](const Sizes& now) {
    const bool is_ready = now.ring_slots >= kMostReaders || speculation.always || on_gpu;
    return is_ready ? 1 + std::min(speculation.most * now.sequences, kMostDraftRows) : 0;
  };
  return {.first_bytes = on_gpu ? 512 * kMiB : 96 * kMiB,
          .first_gpu_bytes = 256 * kMiB,
          .parts = 4,
          .first_cost = 128 * kKiB,
          // When one of two tiers is full, sizes in the other can still grow.
          .stops_when_full = !on_gpu,
          .stages = {{
              // Twice the sequences can double the speed, which no other size does.
              {.size = &Sizes::sequences, .limit = up_to(sequences), .worth = 16},
              {.size = &Sizes::remembered_sequences, .limit = up_to(limits.remembered_sequences)},
              {.size = &Sizes::rows, .limit = long_passes, .gains_little = true},
              {.size = &Sizes::rows, .limit = up_to(ample_rows)},
              {.size = &Sizes::panel_bytes, .limit = panel_bytes},
              {.size = &Sizes::ring_slots, .limit = ring_slots},
              {.size = &Sizes::draft_rows, .limit = draft_rows},
              {.size = &Sizes::scratch_bytes, .limit = up_to(machine.ample_scratch_bytes)},
              {.size = &Sizes::page_frames, .limit = up_to(frames)},
              {.size = &Sizes::gpu_slots, .limit = up_to(on_gpu ? kAmpleGpuSlots : 0)},
          }}};
}

GrowthPolicy training_policy(const PlanRequest& model, const Machine& machine, bool reads_disk) {
  const TrainingLimits& limits = model.training->limits;
  const size_t step_rows = std::max(limits.step_tokens, limits.step_source_tokens);
  const size_t longest = std::max(limits.longest_tokens, limits.longest_source);
  // The window has room for the widest activation, and for as much again behind it.
  const auto copy_window = [longest, widest = widest_matmul_input(model.training->graph.graph)](const Sizes& now) {
    return 2 * sizeof(float) * std::max(now.training_rows, longest) * widest;
  };
  const auto stage = [&](size_t rows, size_t ring_slots) -> std::vector<GrowthRule> {
    return {
        {.size = &Sizes::scratch_bytes, .limit = up_to(machine.ample_scratch_bytes)},
        {.size = &Sizes::panel_bytes, .limit = up_to(kAmplePanelBytes)},
        {.size = &Sizes::ring_slots, .limit = up_to(reads_disk ? ring_slots : kShortRing)},
        {.size = &Sizes::gpu_slots, .limit = up_to(machine.gpu ? kAmpleGpuSlots : 0)},
        {.size = &Sizes::copy_window, .limit = copy_window},
        {.size = &Sizes::training_rows, .limit = up_to(std::min(step_rows, rows))},
    };
  };
  return {.first_bytes = 512 * kMiB,
          .first_gpu_bytes = 512 * kMiB,
          .parts = 3,
          .first_cost = HUGE_VAL,
          .stops_when_full = false,
          // Whatever keeps the disk ahead of one pass comes before longer passes.
          .stages = {stage(kAmpleTrainingRows / 2, kShortRing), stage(kAmpleTrainingRows / 2, kLongRing),
                     stage(kMostRows, kLongRing)}};
}

}  // namespace pintpot
