#include "backends/cuda/memory.h"

namespace pintpot::cuda {
namespace {

constexpr uint64_t kStretchBytes = 64 * kMiB;

}  // namespace

GpuMemory::GpuMemory(Gpu& gpu, uint64_t overflow_bytes, std::optional<File> scratch)
    : gpu_(gpu),
      overflow_(overflow_bytes),
      scratch_(std::move(scratch)),
      bounce_(scratch_ ? kGpuBounceBytes : 0),
      pinned_bounce_(gpu, {bounce_.data(), bounce_.size()}),
      stretches_(ceil_div(overflow_bytes, kStretchBytes)) {}

void GpuMemory::copy(std::byte* to, const std::byte* from, uint64_t bytes) {
  gpu_.copy(Stream::kCompute, to, from, bytes);
}

void GpuMemory::read(uint64_t offset, std::span<std::byte> memory) { transfer(offset, memory, false); }

void GpuMemory::write(uint64_t offset, std::span<const std::byte> memory) {
  transfer(offset, {const_cast<std::byte*>(memory.data()), memory.size()}, true);
}

void GpuMemory::transfer(uint64_t offset, std::span<std::byte> memory, bool writes) {
  for (uint64_t count = 0; !memory.empty(); offset += count, memory = memory.subspan(count)) {
    const auto move = [&](std::byte* host) {
      copy(writes ? host : memory.data(), writes ? memory.data() : host, count);
    };
    if (offset < overflow_.size()) {
      const uint64_t start = round_down(offset, kStretchBytes);
      const std::span stretch(overflow_.data() + start, std::min(kStretchBytes, overflow_.size() - start));
      if (auto& pinned = stretches_[start / kStretchBytes]; !pinned) pinned.emplace(gpu_, stretch);
      count = std::min<uint64_t>(memory.size(), start + stretch.size() - offset);
      move(overflow_.data() + offset);
      continue;
    }
    count = std::min<uint64_t>(memory.size(), bounce_.size());
    if (!writes) scratch_->read(offset - overflow_.size(), {bounce_.data(), count});
    move(bounce_.data());
    gpu_.await(Stream::kCompute);
    if (writes) scratch_->write(offset - overflow_.size(), {bounce_.data(), count});
  }
}

}  // namespace pintpot::cuda
