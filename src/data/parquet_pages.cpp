#include "data/parquet_pages.h"

#include <algorithm>

#include "pintpot/error.h"

namespace pintpot {

std::string unpack_snappy(std::string_view compressed, size_t size) {
  enum Element { kLiteral, kNearCopy, kCopy, kFarCopy };
  constexpr uint64_t kLongLiteral = 60;
  const auto require = [](bool is_valid) {
    if (!is_valid) throw InputError("a page is damaged");
  };
  ByteReader packed(compressed);
  require(packed.varint() == size);
  std::string bytes;
  bytes.reserve(size);
  while (packed.remaining() > 0) {
    const uint64_t tag = packed.number(1);
    const uint64_t element = tag & 3;
    uint64_t length = (tag >> 2) + 1;
    if (element == kLiteral && length > kLongLiteral) length = packed.number(length - kLongLiteral) + 1;
    if (element == kNearCopy) length = (tag >> 2 & 7) + 4;
    require(length <= size - bytes.size());
    if (element == kLiteral) {
      bytes += packed.bytes(length);
      continue;
    }
    const uint64_t distance =
        element == kNearCopy ? (tag >> 5) << 8 | packed.number(1) : packed.number(element == kCopy ? 2 : 4);
    require(distance > 0 && distance <= bytes.size());
    // A copy may overlap what it writes.
    for (; length > 0; --length) bytes += bytes[bytes.size() - distance];
  }
  require(bytes.size() == size);
  return bytes;
}

void LongestList::add(ByteReader levels, int width, uint64_t count) {
  const auto see = [&](bool starts_row, uint64_t times) {
    times = std::min(times, count);
    count -= times;
    if (times > 0) current_ = starts_row ? 1 : current_ + times;
    longest_ = std::max(longest_, current_);
  };
  while (count > 0) {
    const uint64_t header = levels.varint();
    if ((header & 1) == 0) {
      see(levels.number(1) == 0, header >> 1);
      continue;
    }
    for (uint64_t groups = header >> 1; groups > 0 && count > 0; --groups) {
      const uint64_t group = levels.number(std::min<size_t>(width, levels.remaining()));
      for (int i = 0; i < 8; ++i) see((group >> i * width & ((1U << width) - 1)) == 0, 1);
    }
  }
}

}  // namespace pintpot
