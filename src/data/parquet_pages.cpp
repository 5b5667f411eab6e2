#include "data/parquet_pages.h"

#include <algorithm>

#include "pintpot/error.h"

namespace pintpot {
namespace {

[[noreturn]] void fail_on_page() { throw InputError("a page is damaged"); }

std::string_view take_bytes(std::string_view& data, uint64_t size) {
  if (size > data.size()) fail_on_page();
  const std::string_view taken = data.substr(0, size);
  data.remove_prefix(size);
  return taken;
}

/// Reads a little-endian number.
uint64_t take_number(std::string_view& data, size_t size) {
  uint64_t number = 0;
  for (size_t shift = 0; const uint8_t byte : take_bytes(data, size)) number |= uint64_t{byte} << 8 * shift++;
  return number;
}

uint64_t take_varint32(std::string_view& data) {
  uint64_t number = 0;
  for (int shift = 0; shift < 35; shift += 7) {
    const uint64_t byte = take_number(data, 1);
    number |= (byte & 0x7F) << shift;
    if (byte < 0x80) return number;
  }
  fail_on_page();
}

}  // namespace

std::string unpack_snappy(std::string_view packed, size_t size) {
  enum Element { kLiteral, kNearCopy, kCopy, kFarCopy };
  constexpr uint64_t kLongLiteral = 60;
  if (take_varint32(packed) != size) fail_on_page();
  std::string bytes;
  bytes.reserve(size);
  while (!packed.empty()) {
    const uint64_t tag = take_number(packed, 1);
    const uint64_t element = tag & 3;
    uint64_t length = (tag >> 2) + 1;
    if (element == kLiteral && length > kLongLiteral) length = take_number(packed, length - kLongLiteral) + 1;
    if (element == kNearCopy) length = (tag >> 2 & 7) + 4;
    if (length > size - bytes.size()) fail_on_page();
    if (element == kLiteral) {
      bytes += take_bytes(packed, length);
      continue;
    }
    const uint64_t distance =
        element == kNearCopy ? (tag >> 5) << 8 | take_number(packed, 1) : take_number(packed, element == kCopy ? 2 : 4);
    if (distance == 0 || distance > bytes.size()) fail_on_page();
    // A copy may overlap what it writes.
    for (; length > 0; --length) bytes += bytes[bytes.size() - distance];
  }
  if (bytes.size() != size) fail_on_page();
  return bytes;
}

std::string_view take_sized(std::string_view& data) {
  const uint64_t size = take_number(data, 4);
  return take_bytes(data, size);
}

size_t longest_plain_string(std::string_view values) {
  size_t longest = 0;
  while (!values.empty()) longest = std::max(longest, take_sized(values).size());
  return longest;
}

void LongestList::add(std::string_view levels, int width, uint64_t count) {
  const auto see = [&](bool starts_row, uint64_t times) {
    times = std::min(times, count);
    count -= times;
    if (times > 0) current_ = starts_row ? 1 : current_ + times;
    longest_ = std::max(longest_, current_);
  };
  while (count > 0) {
    const uint64_t header = take_varint32(levels);
    if ((header & 1) == 0) {
      see(take_number(levels, 1) == 0, header >> 1);
      continue;
    }
    for (uint64_t groups = header >> 1; groups > 0 && count > 0; --groups) {
      const uint64_t group = take_number(levels, std::min<size_t>(width, levels.size()));
      for (int i = 0; i < 8; ++i) see((group >> i * width & ((1U << width) - 1)) == 0, 1);
    }
  }
}

}  // namespace pintpot
