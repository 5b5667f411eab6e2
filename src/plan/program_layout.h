#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace pintpot {

/// What outlives its use lies in five regions: each Part of all parameters, and the saved activations. A region's
/// start is resident and its rest is in the scratch file.
constexpr size_t kSavedRegion = kPartCount;
constexpr size_t kRegionCount = kPartCount + 1;

struct RegionPlace {
  size_t region;
  uint64_t offset;
};

/// Where a value lies.
struct Placement {
  /// The value whose memory it uses, which is another if it is a view or is computed in place; and where in that
  /// memory.
  ValueId owner;
  size_t first_byte = 0;
  size_t stride = 0;
  /// For an owner: its offset in the arena during the forward pass, and during the backward pass.
  std::array<uint64_t, 2> offsets = {};
  /// Where an owner is kept while it is not in use. If that is resident, it is used there instead of in the arena.
  std::optional<RegionPlace> home;
};

/// One end of a copy between a value's home and the arena, which runs alongside the nodes between the two ends.
struct Move {
  /// In the order in which they happen at one position, since a load may take the place that a store has left.
  enum class Kind { kBeginStore, kEndStore, kBeginLoad, kEndLoad };
  /// It comes before this node.
  size_t position;
  Kind kind;
  ValueId value;
  /// An index into Placement::offsets.
  size_t side;
};

struct ProgramLayout {
  std::vector<Placement> values;
  /// In order.
  std::vector<Move> moves;
  uint64_t arena_bytes = 0;
  uint64_t saved_bytes = 0;
};

/// Places a graph's values by their lifetimes. An activation that the backward pass reads leaves the arena meanwhile.
/// So do parameters, which lie at `parameter_offsets` of their regions. Copies run about `window` bytes ahead of use,
/// or behind. Any prefix of the saved region is spread evenly along the pass, so that the disk has steady work.
ProgramLayout lay_out_program(const Graph& graph, const RowCounts& rows,
                              std::span<const uint64_t> parameter_offsets = {}, uint64_t window = 0);

}  // namespace pintpot
