#pragma once

#include "backends/cuda/gpu.h"
#include "backends/cuda/sizes.h"

namespace pintpot::cuda {

/// Starts to copy a row-major panel to the start of `room` on the GPU, which it takes, and describes it there.
GpuPanel send(Gpu& gpu, Lane lane, const Panel& panel, std::span<std::byte>& room);

/// For plain floats that are on the GPU already.
GpuPanel panel_of(const Matrix& values);

GpuPanel draft_at(const std::byte* memory, const DraftLayout& layout);

}  // namespace pintpot::cuda
