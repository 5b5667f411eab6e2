#pragma once

#include <optional>
#include <vector>

#include "plan/cache.h"
#include "plan/draft.h"
#include "plan/gpu.h"
#include "plan/ledger.h"
#include "plan/program_layout.h"
#include "plan/weights.h"

// What the planner decides, and the runtime follows. planner.h makes these.
namespace pintpot {

struct InferencePlan {
  /// The most rows in one pass, and how many of them are for draft tokens.
  RowCounts rows;
  size_t draft_tokens = 0;
  /// The most sequences that run at once, and the size of a group that must run together.
  size_t sequences = 1;
  size_t fewest_sequences = 1;
  /// Finished sequences that may keep their pages. One of them does so only in place of a running sequence.
  size_t remembered_sequences = 1;
  /// Beyond this many pages in use, reading pages back from disk costs more than running more sequences gains.
  /// It limits only requests that were not known when the plan was made.
  size_t working_pages = SIZE_MAX;
  ProgramLayout layout;
  CachePlan cache;
  DraftPlan draft;
  PassCost pass_cost;
};

/// The optimizer works through the regions in chunks of this size, and the gradients' norm is summed chunk by chunk.
constexpr uint64_t kChunkBytes = 256 * kKiB;
/// A matrix that is trained whole is visited in blocks of a multiple of this many rows.
constexpr size_t kBlockRows = kernel::LogSoftmax::kBlock;
/// The threads that copy between the regions and the arena.
constexpr size_t kCopyThreads = 2;

/// The start of a region is resident, and the rest lies in the scratch file at `file_offset`.
struct RegionPlan {
  uint64_t bytes = 0;
  uint64_t resident_bytes = 0;
  uint64_t file_offset = 0;

  uint64_t spilled_bytes() const { return bytes - resident_bytes; }
};

using RegionPlans = std::array<RegionPlan, kRegionCount>;

struct TrainingPlan {
  /// The most that one pass holds.
  RowCounts rows;
  size_t examples = 0;
  ProgramLayout training, evaluation, reference;
  uint64_t arena_bytes = 0;
  /// The optimizer's working space between passes, which is always in RAM. On the CPU it is the arena itself.
  uint64_t host_arena_bytes = 0;
  /// The keys and values of one layer.
  CachePlan cache;

  /// A parameter has the same offset in the region of each Part. Those with no weight decay come first, in whole
  /// chunks.
  std::vector<uint64_t> parameter_offsets;
  uint64_t undecayed_bytes = 0;
  RegionPlans regions;
  /// The first saved activations stay on the GPU, and their region starts after them.
  uint64_t saved_on_gpu = 0;
  /// The size of each of two buffers through which blocks of fully trained matrices pass.
  uint64_t block_bytes = 0;
  /// The moments are sharded as in ZeRO-1: chunks go to the ranks in turn, and each rank stores only its own.
  size_t ranks = 1;

  uint64_t spilled_bytes() const { return regions.back().file_offset + regions.back().spilled_bytes(); }
  /// The size of each Part, over all ranks.
  uint64_t part_bytes() const { return regions[static_cast<size_t>(Part::kValues)].bytes; }
  /// The size of the chunk that starts at `offset`, or 0 beyond the end.
  uint64_t chunk_bytes_at(uint64_t offset) const {
    return std::min(kChunkBytes, part_bytes() - std::min(offset, part_bytes()));
  }
  size_t owner_of(uint64_t offset) const { return offset / kChunkBytes % ranks; }
  bool is_sharded(size_t part) const { return ranks > 1 && part >= static_cast<size_t>(Part::kFirstMoments); }
  /// Translates a place in the whole Part to its place on the rank that owns it.
  RegionPlace at_owner(RegionPlace place) const {
    if (!is_sharded(place.region)) return place;
    return {place.region, place.offset / kChunkBytes / ranks * kChunkBytes + place.offset % kChunkBytes};
  }
  /// Room for chunks on their way between ranks: a sum, one going out and one coming in.
  uint64_t exchange_bytes() const { return ranks > 1 ? 3 * kChunkBytes : 0; }
};

/// The plan of one model: its threads and weights, and the programs that run over them.
struct Plan {
  size_t threads = 1;
  size_t scratch_bytes_each = 0;
  WeightPlan weights;
  /// With a GPU, the arena, the self-draft and the resident part of the KV cache lie there.
  std::optional<GpuPlan> gpu;
  std::optional<InferencePlan> inference;
  std::optional<TrainingPlan> training;

  /// The whole job's reservations, other models' included: those of this plan, and those of the smallest plan.
  Ledger ledger;
  Ledger smallest;

  /// It is empty unless the inference program has a self-draft.
  const DraftPlan& draft() const {
    static const DraftPlan kNone;
    return inference ? inference->draft : kNone;
  }
  /// The tier in which ops run.
  Tier compute_tier() const { return gpu ? Tier::kGpu : Tier::kRam; }
  /// Programs take turns, so they share one arena.
  uint64_t arena_bytes() const {
    return std::max(inference ? inference->layout.arena_bytes : 0, training ? training->arena_bytes : 0);
  }
  /// The RAM that setup may borrow, beyond what it reserved, before the pools exist.
  uint64_t spare_setup_bytes() const { return ledger.peak() - std::min(ledger.peak(), smallest.smallest_budget()); }
  /// Whether every pass of the decoder waits for weights from a slower tier.
  bool streams() const { return (gpu ? gpu->streamed_bytes : weights.streamed_bytes) > 0; }
  /// The bytes of the KV cache that go to the scratch file when `pages` and all recurrent states are in use.
  uint64_t spilled_cache_bytes(size_t pages) const {
    const uint64_t beyond = inference->cache.spilled_bytes(pages);
    return beyond - std::min(beyond, gpu ? gpu->overflow_bytes : 0);
  }
  bool spills_cache() const { return inference->cache.overflow_extent() > (gpu ? gpu->overflow_bytes : 0); }
};

}  // namespace pintpot
