#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "graph/graph.h"
#include "os/file.h"

namespace pintpot {

/// The states of recurrent layers. A slot holds every layer's state for one sequence at one position, and slots lie end
/// to end. The first bytes are resident. The rest overflow to a slower tier, and come in through one frame, a layer at
/// a time.
struct StatePlan {
  struct Layer {
    uint64_t offset;
    uint64_t bytes;
  };

  /// Besides its latest state, a sequence keeps up to this many earlier ones, from which other sequences can continue.
  static constexpr size_t kSnapshots = 2;

  std::vector<Layer> layers;
  size_t most_uncommitted = 0;
  uint64_t slot_bytes = 0;
  uint64_t frame_bytes = 0;

  size_t slots = 0;
  uint64_t resident_bytes = 0;

  uint64_t all_bytes() const { return slots * slot_bytes; }
  uint64_t memory_bytes() const { return resident_bytes + frame_bytes; }
  /// The leading bytes that need no place in the overflow. A layer that is only partly resident lies there whole.
  uint64_t skipped_bytes() const {
    if (resident_bytes == all_bytes()) return resident_bytes;
    return round_down(resident_bytes - std::min(resident_bytes, frame_bytes), kIoAlignment);
  }
  bool is_resident(uint64_t offset, uint64_t bytes) const { return offset + bytes <= resident_bytes; }
};

/// The paged KV cache. A page holds kPageTokens positions of one band of layers, which is usually all of them. In a
/// long context, sliding-window layers get bands of their own, so that their old pages can be reused. The lowest pages
/// are resident. The rest overflow to a slower tier, and come in through the frames, a layer at a time.
struct CachePlan {
  struct Layer {
    size_t band;
    /// The layer's index within its band, and its offset in a page.
    size_t part;
    uint64_t offset;
    uint64_t bytes;
  };

  /// A band keeps this many positions beyond its window, so that a prompt with nearly the same prefix can reuse them.
  static constexpr size_t kSparePositions = 256;

  /// Where each layer would start in a page that held them all, and then that page's size.
  std::vector<uint64_t> layer_offsets = {0};
  /// The attention window of each band.
  std::vector<size_t> windows = {SIZE_MAX};
  /// If there are several bands: where the layers lie instead, and the size of the largest band.
  std::vector<Layer> banded_layers;
  uint64_t band_bytes = 0;
  /// The most layers in a page.
  size_t parts = 0;

  size_t pages = 0;
  size_t resident_pages = 0;
  size_t frames = 0;
  uint64_t frame_bytes = 0;

  StatePlan states;

  size_t layers() const { return layer_offsets.size() - 1; }
  Layer layer(size_t index) const;
  uint64_t page_bytes() const { return banded_layers.empty() ? layer_offsets.back() : band_bytes; }
  uint64_t memory_bytes() const { return resident_pages * page_bytes() + frames * frame_bytes + states.memory_bytes(); }
  bool spills() const { return resident_pages < pages || states.resident_bytes < states.all_bytes(); }
  /// The bytes that are not resident when `used` pages and all recurrent states are in use.
  uint64_t spilled_bytes(size_t used) const {
    return (used - std::min(used, resident_pages)) * page_bytes() + states.all_bytes() - states.resident_bytes;
  }
  /// The offset in the overflow of one layer of a page, and the overflow's size. The recurrent states come first in it.
  uint64_t overflow_offset(size_t page, size_t part) const;
  uint64_t overflow_extent() const;

  /// The first of a band's pages that attention reads for `position`.
  size_t first_needed(size_t band, size_t position) const;
  /// The most pages that a sequence of `tokens` holds, in passes of up to `rows`. A sliding-window band keeps two
  /// windows: the latest, and the one at the end of the prompt.
  size_t pages_for(size_t tokens, size_t rows) const;
};

/// These lay out one page and one slot, and leave the counts at zero.
CachePlan describe_pages(const Graph& graph, size_t longest_sequence);
StatePlan describe_states(const Graph& graph, size_t most_uncommitted);

}  // namespace pintpot
