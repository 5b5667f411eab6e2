#pragma once

#include <span>

#include "checkpoint/recipe.h"
#include "os/memory.h"
#include "tensor/matrix.h"
#include "tensor/panel.h"

namespace pintpot {

/// Reads parts of stored tensors, uncached, through one buffer. Each result lasts until the next call.
class TensorReader {
 public:
  /// No read may be longer than `capacity`, a multiple of kIoAlignment. Encoded rows pass through `packed_bytes` more.
  TensorReader(std::span<const File> files, uint64_t capacity, uint64_t packed_bytes = 0)
      : files_(files), buffer_(memory_bytes(capacity)), packed_(packed_bytes) {}

  static uint64_t memory_bytes(uint64_t capacity) { return capacity + kIoAlignment; }
  /// The smallest `packed_bytes` that can read the tensor.
  static uint64_t least_packed_bytes(const StoredTensor& tensor);

  /// The rows of a matrix that is input-major or read transposed are spread over all its bytes. So one matrix of such a
  /// source is first read whole, as it is stored, into an aligned buffer of this size. 0 for other sources.
  static uint64_t held_bytes(const Recipe& recipe);
  void hold(const Recipe& recipe, uint64_t matrix, std::byte* buffer);
  /// Returns rows in f32, from the matrix that is `held`.
  Matrix held_rows(const Recipe& recipe, uint64_t first, size_t count, const std::byte* held);

  std::byte* bytes(const StoredTensor& tensor, uint64_t offset, uint64_t size) {
    bytes_read_ += size;
    return files_[tensor.file].read_covering(tensor.offset + offset, size, buffer_.data());
  }

  /// Reads rows of a plain float tensor, taken as a matrix `columns` wide; or decodes rows of an encoded matrix to f32.
  Matrix rows(const StoredTensor& tensor, size_t columns, uint64_t first, size_t count);

  /// The most rows that rows() can return at once.
  size_t most_rows(const StoredTensor& tensor, size_t columns) const {
    return (buffer_.size() - kIoAlignment) / (columns * dtype_bytes(tensor.encoding ? DType::kF32 : tensor.dtype));
  }

  uint64_t bytes_read() const { return bytes_read_; }

 private:
  void read(const PlaneRanges& ranges, std::byte* buffer);

  std::span<const File> files_;
  Mapping buffer_;
  Mapping packed_;
  uint64_t bytes_read_ = 0;
};

}  // namespace pintpot
