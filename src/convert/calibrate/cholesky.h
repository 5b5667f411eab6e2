#pragma once

#include "backends/workspace.h"
#include "tensor/matrix.h"

namespace pintpot {

/// The memory that cholesky() works in for a matrix of this width, and a bound on the heap that it takes besides.
uint64_t cholesky_work_bytes(size_t width);
constexpr uint64_t kCholeskyHeapBytes = kMiB;

/// Replaces the lower triangle of a symmetric f32 matrix by C, where C * transpose(C) is the matrix. False if it is
/// not positive definite.
bool cholesky(const Matrix& matrix, std::byte* work, const Workers& workers);

}  // namespace pintpot
