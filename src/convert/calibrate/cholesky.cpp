#include <eigen3/Eigen/Cholesky>

#include "backends/cpu/rowwise.h"
#include "convert/calibrate/dense.h"

// Eigen factors the blocks on the diagonal, in double. Its vector width is fixed at compile time, so the matmuls, which
// are nearly all of the work, use our own kernel.
namespace pintpot {
namespace {

constexpr size_t kBlock = 128;

struct Factoring {
  Factoring(MatrixStack& stack, size_t width)
      : strip(stack.take(DType::kF32, width, kBlock)), inverse(stack.take(DType::kF32, kBlock, kBlock)) {}

  Matrix strip, inverse;
};

auto as_eigen(const Matrix& matrix) {
  using Rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  return Eigen::Map<Rows, Eigen::Unaligned, Eigen::OuterStride<>>(matrix.row<float>(0), matrix.rows, matrix.columns,
                                                                  Eigen::OuterStride<>(matrix.stride / sizeof(float)));
}

}  // namespace

uint64_t cholesky_work_bytes(size_t width) {
  MatrixStack stack;
  const Factoring work(stack, width);
  return stack.bytes();
}

bool cholesky(const Matrix& matrix, std::byte* work, const Workers& workers) {
  MatrixStack stack(work);
  const Factoring room(stack, matrix.rows);
  for (size_t first = 0; first < matrix.rows; first += kBlock) {
    const size_t width = std::min(kBlock, matrix.rows - first);
    const Matrix strip = block_of(matrix, first, matrix.rows - first, first, width);
    if (first > 0) {
      const Matrix done = block_of(matrix, first, strip.rows, 0, first);
      cpu::add(strip, matmul_into(room.strip, done, done.slice_rows(0, width), workers), -1, strip);
    }

    auto corner = as_eigen(strip.slice_rows(0, width));
    const Eigen::LLT<Eigen::MatrixXd> factor(corner.cast<double>());
    const Eigen::MatrixXd lower = factor.matrixL();
    if (factor.info() != Eigen::Success || !lower.allFinite()) return false;
    corner = lower.cast<float>();
    if (strip.rows == width) break;

    Eigen::MatrixXd inverse = Eigen::MatrixXd::Identity(width, width);
    factor.matrixL().solveInPlace(inverse);
    as_eigen(room.inverse) = inverse.cast<float>();
    const Matrix below = strip.slice_rows(width, strip.rows - width);
    cpu::convert(matmul_into(room.strip, below, room.inverse, workers), below);
  }
  return true;
}

}  // namespace pintpot
