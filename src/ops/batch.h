#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/shapes.h"
#include "ops/rows.h"
#include "tensor/matrix.h"

namespace pintpot {

using PageId = uint32_t;
using SlotId = uint32_t;

/// Where a segment finds the state of the recurrent layers, and where it leaves it. Empty for a whole sequence that
/// keeps none.
struct StateMoves {
  /// A copy of the state before a position.
  struct Snapshot {
    size_t position;
    SlotId slot;
  };

  std::optional<SlotId> from;
  std::optional<SlotId> to;
  std::vector<Snapshot> snapshots;
};

/// Consecutive rows of a pass, and the pages that they attend to.
struct Segment {
  size_t first_row;
  size_t rows;
  size_t first_position;
  /// For each run of kPageTokens positions, a page of each of the cache's bands.
  std::span<const PageId> pages;
  /// If not 0, the pages already hold a source of this length, and every row sees all of it. Otherwise the rows are
  /// tokens of one sequence, which add themselves to its pages.
  size_t source_length = 0;
  /// Positions from here on may be taken back: a later pass may start again at any of them. Recurrent layers allow
  /// as many as Limits::most_uncommitted.
  size_t committed = SIZE_MAX;
  StateMoves states;
  /// Which of a graph's adapters its rows use. See join_adapters().
  uint32_t adapter_id = 0;
};

/// Sequences packed end to end, with no padding. A segment may read pages that an earlier one fills.
struct PackedTokens {
  std::vector<int32_t> tokens;
  std::vector<Segment> segments;
  /// The same rows again, each with the pages of its source, if the model has an encoder.
  std::vector<Segment> source_views;
};

/// An image at the size at which the model sees it.
struct PassImage {
  /// For each channel, the value that each byte stands for.
  using Levels = std::array<std::array<float, 256>, 3>;

  const uint8_t* rgb = nullptr;
  Grid grid;
  const Levels* levels = nullptr;
};

/// What training needs to know of the rows of one row space.
struct ExampleRows {
  /// Each example's first row, and then the number of rows.
  std::vector<size_t> starts = {0};
  /// A key depends on the example and the position, not on the row.
  std::vector<uint64_t> dropout_keys;
};

/// One pass.
struct Batch {
  /// Whole sources, for the encoder.
  PackedTokens sources;
  PackedTokens sequences;
  /// The rows of `sequences` whose result is wanted, and for a graph that scores, the token to score at each.
  std::vector<uint32_t> output_rows;
  std::vector<int32_t> targets;
  PassImage image;
  /// The first rows of `sequences` are tokens that the model chose, and the others were given.
  size_t decoding_rows = 0;
  /// The graph's inputs, by name.
  std::map<std::string, Matrix, std::less<>> inputs;
  /// Only in training, where a pass holds whole examples.
  std::map<Rows, ExampleRows> examples;
};

/// The graph's outputs for one pass, in host memory. They are valid until the next pass.
struct Outputs {
  std::map<std::string_view, Matrix> by_name;

  const Matrix& operator[](std::string_view name) const { return by_name.at(name); }
  /// For a graph that has one output.
  const Matrix& only() const { return by_name.begin()->second; }
};

}  // namespace pintpot
