#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/memory.h"
#include "jobs/resources.h"

namespace pintpot {

/// Lists of tokens, written and then read back once in order. What outgrows its buffer goes to a scratch file.
class TokenSpool {
 public:
  static constexpr uint64_t kBytes = 256 * kKiB;

  explicit TokenSpool(const Resources& resources) : resources_(resources) {}

  void write(std::span<const int32_t> tokens);
  /// Ends the writing.
  void rewind();
  /// Nothing after the last list.
  std::optional<std::vector<int32_t>> read();

 private:
  void put(std::span<const std::byte> bytes);
  void get(std::span<std::byte> bytes);
  std::span<std::byte> buffer() const { return {memory_.data(), kBytes}; }

  const Resources& resources_;
  Mapping memory_{kBytes};
  std::optional<File> file_;
  uint64_t position_ = 0;
  uint64_t unread_lists_ = 0;
};

}  // namespace pintpot
