#pragma once

#include "util/size.h"

// What the planner needs to know of things on the GPU.
namespace pintpot::cuda {

constexpr uint64_t kPlaneAlignment = 256;
/// What a panel may need beyond its own bytes, for its codebooks and for aligning its planes.
constexpr uint64_t kPanelSlack = 4 * kKiB;
/// Decoded weights are multiplied at least this many rows at a time.
constexpr size_t kStagedRows = 64;
/// The floats that kernels may keep for each row of a pass, or one for each head if that is more.
constexpr size_t kRowFloats = 4;

/// A low-bit copy of a matrix: codes, then a bf16 scale for each group.
struct DraftLayout {
  static constexpr size_t kGroup = 32;

  size_t groups() const { return ceil_div(columns, kGroup); }
  uint64_t code_bytes() const { return round_up<uint64_t>(rows * groups() * kGroup * bits / 8, kPlaneAlignment); }
  uint64_t bytes() const { return code_bytes() + round_up<uint64_t>(rows * groups() * 2, kPlaneAlignment); }

  size_t rows, columns, bits;
};

}  // namespace pintpot::cuda
