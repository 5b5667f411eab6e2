#pragma once

#include "backends/cpu/matmul.h"
#include "tensor/matrix.h"

// Calibration's dense linear algebra. Matmuls use the model's own kernel, whose sums have a fixed order.
namespace pintpot {

/// Places matrices one after another in `memory`. With no memory, it only adds up their sizes.
class MatrixStack {
 public:
  explicit MatrixStack(std::byte* memory = nullptr) : memory_(memory) {}

  Matrix take(DType dtype, size_t rows, size_t columns) {
    const Matrix matrix{memory_ == nullptr ? nullptr : memory_ + bytes_, dtype, rows, columns,
                        padded_stride(columns, dtype)};
    bytes_ += rows * matrix.stride;
    return matrix;
  }
  uint64_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  uint64_t bytes_ = 0;
};

inline Matrix block_of(const Matrix& matrix, size_t row, size_t rows, size_t column, size_t columns) {
  return matrix.slice_rows(row, rows).slice_columns(column, columns);
}

/// Computes a * transpose(b) in the top left corner of `room`.
inline Matrix matmul_into(const Matrix& room, const Matrix& a, const Matrix& b, const Workers& workers) {
  const Matrix result = block_of(room, 0, a.rows, 0, b.rows);
  const Panel panel(b);
  cpu::multiply(a, {&panel, 1}, result, workers);
  return result;
}

/// The memory that cholesky() works in for a matrix of this width, and a bound on the heap that it takes besides.
uint64_t cholesky_work_bytes(size_t width);
constexpr uint64_t kCholeskyHeapBytes = kMiB;

/// Replaces the lower triangle of a symmetric f32 matrix by C, where C * transpose(C) is the matrix. False if it is
/// not positive definite.
bool cholesky(const Matrix& matrix, std::byte* work, const Workers& workers);

}  // namespace pintpot
