#pragma once

#include <cstdint>

#include "os/file.h"

namespace pintpot {

/// What a Parquet file's footer and page headers tell of its size once decoded, for its largest row group.
struct ParquetSizes {
  uint64_t columns = 0;
  /// Each column's dictionary and first page, both compressed and uncompressed.
  uint64_t page_bytes = 0;
  /// The size of `run_rows` average rows.
  uint64_t run_bytes = 0;

  // The rest are upper bounds, for when the rows cannot be read.
  uint64_t largest_run_bytes = 0;
  /// The text of any one row, and all of that row, as JSON.
  uint64_t row_text_bytes = 0;
  uint64_t row_bytes = 0;
  /// The text and the values of the whole file.
  uint64_t total_bytes = 0;
};

/// Headers bound a row only by its page's size. Contents, if uncompressed or Snappy, give the row's own size.
enum class ParquetDetail { kHeaders, kContents };

/// Takes little memory, or with kContents one page of a few MiB. Returns zeros for a damaged file.
ParquetSizes parquet_sizes(const File& file, uint64_t run_rows, ParquetDetail detail);

}  // namespace pintpot
