#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "util/byte_reader.h"

namespace pintpot {

// Decodes just enough of Parquet's pages to measure rows when the budget has no room for DuckDB. Everything throws
// InputError or ByteReader::Exhausted for damaged data.

/// Decompresses Snappy, Parquet's usual codec, into `size` bytes.
std::string unpack_snappy(std::string_view compressed, size_t size);

/// Finds the most values that a row has in a column of lists. A repetition level of 0 starts a row.
class LongestList {
 public:
  /// The next page's `count` levels, in runs and groups of `width` bits each.
  void add(ByteReader levels, int width, uint64_t count);
  uint64_t values() const { return longest_; }

 private:
  uint64_t current_ = 0;
  uint64_t longest_ = 1;
};

}  // namespace pintpot
