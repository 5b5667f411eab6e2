#pragma once

#include <cstdint>

#include "os/file.h"

namespace pintpot {

/// What a Parquet file's footer and page headers tell of its size once decoded, for its largest row group.
struct ParquetSizes {
  uint64_t columns = 0;
  /// Each column's dictionary and first page, both packed and unpacked.
  uint64_t page_bytes = 0;
  /// A run of average rows.
  uint64_t run_bytes = 0;

  // Bounds, for when the rows cannot be read.
  uint64_t largest_run_bytes = 0;
  /// The text of any one row, and all of that row, as JSON.
  uint64_t row_text_bytes = 0;
  uint64_t row_bytes = 0;
  /// The text and the values of the whole file.
  uint64_t total_bytes = 0;
};

/// A page's header bounds a row only by the page's size. Its contents, if Snappy's or not packed, tell the row's own.
enum class ParquetDetail { kHeaders, kContents };

/// Holds little, or for contents one page of a few MiB. Gives zeros for a file that is not sound.
ParquetSizes parquet_sizes(const File& file, uint64_t run_rows, ParquetDetail detail);

}  // namespace pintpot
