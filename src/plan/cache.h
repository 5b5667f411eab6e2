#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"
#include "plan/states.h"

namespace pintpot {

/// A page holds kPageTokens positions of one band of layers. Usually that is all of them. In a long context,
/// layers that see only a window get bands of their own, whose old pages can be used again.
/// The lowest pages are resident; the rest lie in the scratch file and come in through the frames, a layer at a time.
struct CachePlan {
  struct Layer {
    size_t band;
    /// Its number within the band, and its place in a page.
    size_t part;
    uint64_t offset;
    uint64_t bytes;
  };

  /// A band keeps this many positions more than it sees, so that a row which starts nearly alike can take them over.
  static constexpr size_t kSparePositions = 256;

  /// Where each layer would start in a page that held them all, and then that page's size.
  std::vector<uint64_t> layer_offsets = {0};
  /// For each band.
  std::vector<size_t> windows = {SIZE_MAX};
  /// Where the layers are instead, and the size of the largest band, if there are several.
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
  /// What is not resident when so many pages and all recurrent states are in use.
  uint64_t spilled_bytes(size_t used) const {
    return (used - std::min(used, resident_pages)) * page_bytes() + states.all_bytes() - states.resident_bytes;
  }
  /// Where a layer of a page lies if it is not resident, and the end of all such places. The states come first.
  uint64_t overflow_offset(size_t page, size_t part) const;
  uint64_t overflow_extent() const;

  /// The first of a band's pages that attention reads for `position`.
  size_t first_needed(size_t band, size_t position) const;
  /// The most that a sequence of `tokens` holds, in passes of up to `rows`. That is two windows of each band that has
  /// one: the latest, and the one at the end of the prompt.
  size_t pages_for(size_t tokens, size_t rows) const;
};

/// With no pages yet.
CachePlan describe_pages(const Graph& graph, size_t longest_sequence);

}  // namespace pintpot
