#pragma once

#include <span>

#include "base/matrix.h"
#include "base/memory.h"
#include "checkpoint/tensor.h"

namespace pintpot {

/// Reads parts of stored tensors, uncached, through one buffer. Each result lasts until the next call.
class TensorReader {
 public:
  /// No read may be longer than `capacity`, a multiple of kIoAlignment.
  TensorReader(std::span<const File> files, uint64_t capacity) : files_(files), buffer_(memory_bytes(capacity)) {}

  static uint64_t memory_bytes(uint64_t capacity) { return capacity + kIoAlignment; }

  std::byte* bytes(const StoredTensor& tensor, uint64_t offset, uint64_t size) {
    bytes_read_ += size;
    return files_[tensor.file].read_covering(tensor.offset + offset, size, buffer_.data());
  }

  /// Of a plain float, taken as a matrix `columns` wide.
  Matrix rows(const StoredTensor& tensor, size_t columns, uint64_t first, size_t count) {
    const size_t stride = columns * dtype_bytes(tensor.dtype);
    return {bytes(tensor, first * stride, count * stride), tensor.dtype, count, columns, stride};
  }

  /// The most that rows() can give at once.
  size_t most_rows(const StoredTensor& tensor, size_t columns) const {
    return (buffer_.size() - kIoAlignment) / (columns * dtype_bytes(tensor.dtype));
  }

  uint64_t bytes_read() const { return bytes_read_; }

 private:
  std::span<const File> files_;
  Mapping buffer_;
  uint64_t bytes_read_ = 0;
};

}  // namespace pintpot
