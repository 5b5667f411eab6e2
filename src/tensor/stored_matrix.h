#pragma once

#include <cstdint>
#include <memory>

#include "tensor/dtype.h"

namespace pintpot {

struct Encoding;

/// A matrix in a file, with a row for each output. A vector is one row.
struct StoredMatrix {
  /// The stored type, or the type before quantization.
  DType dtype;
  size_t rows;
  size_t columns;
  /// Where its values or codes start.
  uint32_t file;
  uint64_t offset;
  /// Null for rows of plain floats.
  std::shared_ptr<const Encoding> encoding;

  /// The size in its files, with scales and zero points.
  uint64_t bytes() const;
};

}  // namespace pintpot
