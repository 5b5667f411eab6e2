#pragma once

#include <cstddef>
#include <cstring>
#include <span>

#include "tensor/dtype.h"

namespace pintpot {

/// A view of rows of f32, f16 or bf16 at any alignment. It owns nothing.
struct Matrix {
  std::byte* data = nullptr;
  DType dtype = DType::kF32;
  size_t rows = 0;
  size_t columns = 0;
  /// Bytes from one row to the next.
  size_t stride = 0;

  /// One row.
  static Matrix of(std::span<float> values) {
    return {reinterpret_cast<std::byte*>(values.data()), DType::kF32, 1, values.size(), values.size_bytes()};
  }

  template <class T = std::byte>
  T* row(size_t index) const {
    return reinterpret_cast<T*>(data + index * stride);
  }
  Matrix slice_rows(size_t first, size_t count) const { return {row(first), dtype, count, columns, stride}; }
  Matrix slice_columns(size_t first, size_t count) const {
    return {data + first * dtype_bytes(dtype), dtype, rows, count, stride};
  }
};

/// One row, as every row.
inline Matrix repeated(Matrix row) {
  row.stride = 0;
  return row;
}

/// From a matrix's first byte to its last.
inline size_t span_bytes(const Matrix& m) {
  return m.rows == 0 ? 0 : (m.rows - 1) * m.stride + m.columns * dtype_bytes(m.dtype);
}

inline void clear(const Matrix& y) {
  for (size_t r = 0; r < y.rows; ++r) std::memset(y.row(r), 0, y.columns * dtype_bytes(y.dtype));
}

/// An odd number of cache lines, so that neighbouring rows never fall in the same cache sets.
inline size_t padded_stride(size_t columns, DType dtype) { return ((columns * dtype_bytes(dtype) + 63) / 64 | 1) * 64; }

}  // namespace pintpot
