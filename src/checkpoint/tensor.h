#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tensor/stored_matrix.h"

namespace pintpot {

using Shape = std::vector<uint64_t>;

constexpr size_t kMaxTensorRank = 16;

/// Where a tensor's bytes are: row-major and little-endian, at any alignment.
struct StoredTensor {
  DType dtype;
  Shape shape;
  /// An index into Checkpoint::files().
  uint32_t file;
  /// From the start of the file.
  uint64_t offset;
  uint64_t bytes;
  /// If set, this is a quantized matrix or stack of matrices. `dtype` is then its dequantized type, `shape` ends in
  /// [outputs, inputs], and `offset` and `bytes` locate its codes.
  std::shared_ptr<const Encoding> encoding;

  /// With all but the last axis as rows.
  StoredMatrix as_matrix() const;

  bool operator==(const StoredTensor&) const = default;
};

using TensorMap = std::map<std::string, StoredTensor, std::less<>>;

/// Such as "[2048, 576]".
std::string format_shape(const Shape& shape);

uint64_t element_count(const Shape& shape);

/// Returns nothing if the size overflows or is not a whole number of bytes.
std::optional<uint64_t> tensor_bytes(DType dtype, const Shape& shape);

}  // namespace pintpot
