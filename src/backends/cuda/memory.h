#pragma once

#include <deque>

#include "backends/cuda/gpu.h"
#include "backends/memory_space.h"

namespace pintpot::cuda {

/// A GPU's memory, which overflows to RAM and then to the scratch file.
class GpuMemory final : public MemorySpace {
 public:
  GpuMemory(Gpu& gpu, uint64_t overflow_bytes, std::optional<File> scratch);

  std::byte* allocate(uint64_t bytes) override { return gpu_.allocate(bytes); }
  void copy(std::byte* to, const std::byte* from, uint64_t bytes) override;
  void read(uint64_t offset, std::span<std::byte> memory) override;
  void write(uint64_t offset, std::span<const std::byte> memory) override;

 private:
  void transfer(uint64_t offset, std::span<std::byte> memory, bool writes);

  Gpu& gpu_;
  const Mapping overflow_;
  const std::optional<File> scratch_;
  const Mapping bounce_;
  const Gpu::Pinned pinned_bounce_;
  /// Pinning touches memory, and most of a long context's is never used. So it goes a stretch at a time.
  std::deque<std::optional<Gpu::Pinned>> stretches_;
};

}  // namespace pintpot::cuda
