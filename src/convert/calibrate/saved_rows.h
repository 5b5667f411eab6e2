#pragma once

#include <optional>

#include "os/file_appender.h"
#include "tensor/matrix.h"
#include "util/function_ref.h"

namespace pintpot {

/// One value of a graph for every calibration token, in memory or in a scratch file. Written once, in order.
class SavedRows {
 public:
  /// The memory that it takes if it lies in a file. Otherwise it takes the size of its rows.
  static uint64_t spilled_memory_bytes(uint64_t row_bytes) {
    return FileAppender::kMemoryBytes + read_bytes(row_bytes);
  }

  /// `file` is uncached.
  SavedRows(DType dtype, size_t rows, size_t columns, std::optional<File> file);

  void append(const Matrix& rows);
  /// Calls `use` on rows [first, first + count) in pieces, each with its offset in that range. All rows must have been
  /// appended.
  void read(size_t first, size_t count, FunctionRef<void(size_t place, const Matrix& rows)> use) const;

  /// A matrix with the right shape and no data.
  const Matrix& shape() const { return shape_; }
  uint64_t resident_bytes() const { return file_ ? 0 : memory_.size(); }

 private:
  static uint64_t read_bytes(uint64_t row_bytes) { return round_up(2 * kMiB + row_bytes, kIoAlignment) + kIoAlignment; }

  Matrix shape_;
  std::optional<File> file_;
  std::optional<FileAppender> appender_;
  /// Holds all the rows, or else a buffer for reading some.
  Mapping memory_;
  size_t appended_ = 0;
};

}  // namespace pintpot
