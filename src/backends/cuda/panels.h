#pragma once

#include "backends/cuda/gpu.h"
#include "backends/workspace.h"

namespace pintpot::cuda {

constexpr uint64_t kPlaneAlignment = 256;

/// A low-bit copy of a matrix: codes, then a bf16 scale for each group.
struct DraftLayout {
  static constexpr size_t kGroup = 32;

  size_t groups() const { return ceil_div(columns, kGroup); }
  uint64_t code_bytes() const { return round_up<uint64_t>(rows * groups() * kGroup * bits / 8, kPlaneAlignment); }
  uint64_t bytes() const { return code_bytes() + round_up<uint64_t>(rows * groups() * 2, kPlaneAlignment); }

  size_t rows, columns, bits;
};

/// Starts to copy a row-major panel to the start of `room` on the GPU, which it takes, and describes it there.
Panel send(Gpu& gpu, Stream stream, const Panel& panel, std::span<std::byte>& room);

/// A panel that is in the GPU's memory, as device code reads it.
GpuPanel describe(const Panel& panel);

GpuPanel draft_at(const std::byte* memory, const DraftLayout& layout);

}  // namespace pintpot::cuda
