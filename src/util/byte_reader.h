#pragma once

#include <cstdint>
#include <cstring>
#include <exception>
#include <string_view>

namespace pintpot {

/// Reads little-endian fields from the front of a buffer.
class ByteReader {
 public:
  /// Thrown if the buffer ends early. The caller reports that, or retries with more bytes.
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

  /// A base-128 varint, as in Protocol Buffers, Snappy and Parquet. One that is too long counts as cut short.
  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint64_t byte = number(1);
      value |= (byte & 0x7F) << shift;
      if (byte < 0x80) return value;
    }
    throw Exhausted();
  }

  /// Reads a line, and returns it without its line feed.
  std::string_view line() {
    const std::string_view text = bytes(rest_.find('\n'));
    bytes(1);
    return text;
  }

 private:
  std::string_view rest_;
};

}  // namespace pintpot
