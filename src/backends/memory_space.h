#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "os/memory.h"

namespace pintpot {

/// The memory that kernels work in, and the overflow for what does not fit there. Only kernels may touch the memory,
/// and they see these calls in the order in which they were made.
class MemorySpace {
 public:
  virtual ~MemorySpace() = default;

  virtual bool is_host() const { return false; }
  /// Zeros, which last as long as the memory space does.
  virtual std::byte* allocate(uint64_t bytes) = 0;
  virtual void copy(std::byte* to, const std::byte* from, uint64_t bytes) = 0;
  /// Offsets and sizes are whole pages.
  virtual void read(uint64_t offset, std::span<std::byte> memory) = 0;
  virtual void write(uint64_t offset, std::span<const std::byte> memory) = 0;
};

/// RAM, which overflows to the scratch file.
class HostMemory final : public MemorySpace {
 public:
  explicit HostMemory(std::optional<File> scratch) : scratch_(std::move(scratch)) {}

  bool is_host() const override { return true; }
  std::byte* allocate(uint64_t bytes) override { return mappings_.emplace_back(bytes).data(); }
  void copy(std::byte* to, const std::byte* from, uint64_t bytes) override { std::copy_n(from, bytes, to); }
  void read(uint64_t offset, std::span<std::byte> memory) override { scratch_->read(offset, memory); }
  void write(uint64_t offset, std::span<const std::byte> memory) override { scratch_->write(offset, memory); }

 private:
  const std::optional<File> scratch_;
  std::vector<Mapping> mappings_;
};

}  // namespace pintpot
