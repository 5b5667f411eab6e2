#pragma once

#include <optional>
#include <span>
#include <vector>

#include "os/memory.h"
#include "runtime/trainer.h"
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
  std::optional<File> file_;
  uint64_t size_ = 0;
};

/// The examples of any number of rows, in a fixed amount of memory.
class ExampleStore {
 public:
  static constexpr uint64_t kMemoryBytes = 2 * SpilledBytes::kMemoryBytes;

  explicit ExampleStore(const Resources& resources) : entries_(resources), tokens_(resources) {}

  size_t size() const { return entries_.size() / sizeof(Entry); }
  uint64_t bytes() const { return entries_.size() + tokens_.size(); }
  /// Of all the tokens and targets, in order.
  uint64_t hash() const { return hash_; }

  void add(const Example& example);
  Example at(size_t index) const;

 private:
  struct Entry {
    uint64_t offset;
    uint32_t tokens;
    uint32_t source;
    double margin;
  };

  SpilledBytes entries_;
  SpilledBytes tokens_;
  uint64_t hash_ = 0;
};

}  // namespace pintpot
