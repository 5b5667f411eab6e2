#pragma once

#include <optional>
#include <span>
#include <vector>

#include "os/memory.h"
#include "setup/resources.h"

namespace pintpot {

/// Lists of tokens or letters, written and then read back once in order. What outgrows its buffer goes to a scratch
/// file.
class TokenSpool {
 public:
  static constexpr uint64_t kBytes = 256 * kKiB;

  explicit TokenSpool(const Resources& resources) : resources_(resources) {}

  template <std::ranges::contiguous_range List>
  void write(const List& list) {
    const uint64_t count = list.size();
    put(std::as_bytes(std::span(&count, 1)));
    put(std::as_bytes(std::span(list)));
    ++unread_lists_;
  }

  /// Ends the writing.
  void rewind();
  bool is_exhausted() const { return unread_lists_ == 0; }

  template <class List = std::vector<int32_t>>
  List read() {
    --unread_lists_;
    uint64_t count = 0;
    get(std::as_writable_bytes(std::span(&count, 1)));
    List list;
    list.resize(count);
    get(std::as_writable_bytes(std::span(list)));
    return list;
  }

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
