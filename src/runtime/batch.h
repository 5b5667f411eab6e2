#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace pintpot {

using PageId = uint32_t;

/// Consecutive tokens of one sequence.
struct Segment {
  size_t first_row;
  size_t rows;
  size_t first_position;
  /// The sequence's pages, up to and including those of these tokens.
  std::span<const PageId> pages;
};

/// One pass: sequences packed end to end, with no padding. A segment may read pages that an earlier one fills.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<Segment> segments;
  /// The rows whose result is wanted, and for a graph that scores, the token to score at each.
  std::vector<uint32_t> output_rows;
  std::vector<int32_t> targets;
};

}  // namespace pintpot
