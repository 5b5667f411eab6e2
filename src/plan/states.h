#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "graph/graph.h"
#include "os/file.h"

namespace pintpot {

/// A slot holds what the recurrent layers know of a sequence at one position. The slots lie end to end. The first bytes
/// are resident, and the rest lie in the scratch file and come in through one frame, a layer at a time.
struct StatePlan {
  struct Layer {
    uint64_t offset;
    uint64_t bytes;
  };

  /// Besides its latest state, a sequence keeps up to this many earlier ones, from which others can go on.
  static constexpr size_t kSnapshots = 2;

  std::vector<Layer> layers;
  size_t most_uncommitted = 0;
  uint64_t slot_bytes = 0;
  uint64_t frame_bytes = 0;

  size_t slots = 0;
  uint64_t resident_bytes = 0;

  uint64_t all_bytes() const { return slots * slot_bytes; }
  uint64_t memory_bytes() const { return resident_bytes + frame_bytes; }
  /// The slots' bytes that have no place in the overflow. A layer that is partly beyond the resident ones lies there.
  uint64_t skipped_bytes() const {
    if (resident_bytes == all_bytes()) return resident_bytes;
    return round_down(resident_bytes - std::min(resident_bytes, frame_bytes), kIoAlignment);
  }
  bool is_resident(uint64_t offset, uint64_t bytes) const { return offset + bytes <= resident_bytes; }
};

/// With no slots yet.
StatePlan describe_states(const Graph& graph, size_t most_uncommitted);

}  // namespace pintpot
