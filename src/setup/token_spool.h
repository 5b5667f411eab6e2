#pragma once

#include <optional>
#include <span>
#include <vector>

#include "os/memory.h"
#include "setup/resources.h"

namespace pintpot {

/// Bytes that are appended and then read in any order. All but the last block lie in a scratch file.
class SpilledBytes {
 public:
  static constexpr uint64_t kBlockBytes = 256 * kKiB;
  static constexpr uint64_t kWindowBytes = 32 * kKiB;
  static constexpr uint64_t kMemoryBytes = kBlockBytes + kWindowBytes;

  explicit SpilledBytes(const Resources& resources) : resources_(resources) {}

  uint64_t size() const { return size_; }
  void append(std::span<const std::byte> bytes);
  void read(uint64_t offset, std::span<std::byte> bytes) const;

 private:
  const Resources& resources_;
  Mapping last_block_{kBlockBytes};
  Mapping window_{kWindowBytes};
  mutable std::optional<uint64_t> window_start_;
  std::optional<File> file_;
  uint64_t size_ = 0;
};

/// A queue of lists, such as tokens or text, in a fixed amount of memory.
class TokenSpool {
 public:
  static constexpr uint64_t kBytes = SpilledBytes::kMemoryBytes;

  explicit TokenSpool(const Resources& resources) : bytes_(resources) {}

  template <std::ranges::contiguous_range List>
  void write(const List& list) {
    const uint64_t count = list.size();
    bytes_.append(std::as_bytes(std::span(&count, 1)));
    bytes_.append(std::as_bytes(std::span(list)));
  }

  bool is_exhausted() const { return position_ == bytes_.size(); }

  template <class List = std::vector<int32_t>>
  List read() {
    uint64_t count = 0;
    take(std::as_writable_bytes(std::span(&count, 1)));
    List list;
    list.resize(count);
    take(std::as_writable_bytes(std::span(list)));
    return list;
  }

 private:
  void take(std::span<std::byte> bytes) { bytes_.read(std::exchange(position_, position_ + bytes.size()), bytes); }

  SpilledBytes bytes_;
  uint64_t position_ = 0;
};

}  // namespace pintpot
