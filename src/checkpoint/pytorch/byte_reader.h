#pragma once

#include <cstdint>
#include <cstring>
#include <exception>
#include <string_view>

namespace pintpot {

/// Takes little-endian fields from the front of some bytes.
class ByteReader {
 public:
  /// Thrown where the bytes end early, for the caller to put in words or to come back with more.
  struct Exhausted : std::exception {};

  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  size_t remaining() const { return rest_.size(); }

  std::string_view bytes(uint64_t count) {
    if (count > rest_.size()) throw Exhausted();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  /// Unsigned, of at most eight bytes.
  uint64_t number(size_t width) {
    uint64_t value = 0;
    std::memcpy(&value, bytes(width).data(), width);
    return value;
  }

  /// Without its line feed.
  std::string_view line() {
    const std::string_view text = bytes(rest_.find('\n'));
    bytes(1);
    return text;
  }

 private:
  std::string_view rest_;
};

}  // namespace pintpot
