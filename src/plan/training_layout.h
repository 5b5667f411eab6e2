#pragma once

#include "plan/plan.h"
#include "plan/program_layout.h"

namespace pintpot {

/// The optimizer works through the regions in chunks of this size, and the gradients' norm is summed by them.
constexpr uint64_t kChunkBytes = 256 * kKiB;
/// A matrix that is trained whole is visited in blocks of a multiple of this many rows.
constexpr size_t kBlockRows = op::TargetLogProbability::kTraits.panel_grain;
constexpr size_t kCopyThreads = 2;

struct RegionPlan {
  uint64_t bytes = 0;
  uint64_t resident_bytes = 0;
  /// Of the rest, in the scratch file.
  uint64_t file_offset = 0;
};

/// The part of a TrainingPlan that only the trainer reads.
struct TrainingLayout {
  /// The same in each part's region. Those that do not decay come first, and take whole chunks.
  std::vector<uint64_t> parameter_offsets;
  uint64_t undecayed_bytes = 0;
  std::array<RegionPlan, kRegionCount> regions;
  uint64_t arena_bytes = 0;
  /// What of an arena is in RAM, for the optimizer between passes. Without a GPU that is all of it.
  uint64_t host_arena_bytes = 0;
  /// The first saved activations stay on the GPU, and their region starts after them.
  uint64_t saved_on_gpu = 0;
  /// Each of two buffers through which blocks of whole parameters pass.
  uint64_t block_bytes = 0;
  /// The keys and values of one layer.
  CachePlan cache;
  ProgramLayout training, evaluation, reference;
  /// The chunks are dealt to them in turn, and a rank's regions of moments hold only its own.
  size_t ranks = 1;

  /// Of each part, over all ranks.
  uint64_t part_bytes() const { return regions[static_cast<size_t>(Part::kValues)].bytes; }
  /// Of the chunk that starts there, which is 0 beyond the end.
  uint64_t chunk_bytes_at(uint64_t offset) const {
    return std::min(kChunkBytes, part_bytes() - std::min(offset, part_bytes()));
  }
  size_t owner_of(uint64_t offset) const { return offset / kChunkBytes % ranks; }
  bool is_sharded(size_t part) const { return ranks > 1 && part >= static_cast<size_t>(Part::kFirstMoments); }
  /// Where its owner keeps a place of a part.
  RegionPlace at_owner(RegionPlace place) const {
    if (!is_sharded(place.region)) return place;
    return {place.region, place.offset / kChunkBytes / ranks * kChunkBytes + place.offset % kChunkBytes};
  }
  /// For chunks on their way between ranks: a sum, one going out and one coming in.
  uint64_t exchange_bytes() const { return ranks > 1 ? 3 * kChunkBytes : 0; }
};

}  // namespace pintpot
