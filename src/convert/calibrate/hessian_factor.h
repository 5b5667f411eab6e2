#pragma once

#include <vector>

#include "backends/workspace.h"
#include "convert/calibrate/saved_rows.h"

namespace pintpot {

/// The Cholesky factor of a layer's input Hessian, which tells GPTQ how to compensate for rounding errors.
///
/// With H the damped sum of x * transpose(x) and H = C * transpose(C), errors e in a row of weights cost the sum over k
/// of C[k, k]^2 * (e[k] + sum over j > k of e[j] * C[j, k] / C[k, k])^2. So columns are rounded from the last to the
/// first, each making up for those before it. That is GPTQ's update, with no inverse to compute.
struct HessianFactor {
  /// The memory of `coefficients`, what measure() works in, and a bound on the heap that it takes.
  static uint64_t matrix_bytes(size_t width);
  static uint64_t work_bytes(size_t width);
  static uint64_t heap_bytes(size_t width);

  /// `damping` is a fraction of the mean of the diagonal. Throws InputError.
  static HessianFactor measure(const SavedRows& inputs, double damping, std::byte* matrix, std::byte* work,
                               const Workers& workers);

  /// The columns by rising energy, so that the most important are rounded first; and each column's place there.
  std::vector<uint32_t> order;
  std::vector<uint32_t> places;
  /// In that order: C[j, k] / C[k, k] at [k, j], above the diagonal.
  Matrix coefficients;
  /// C[k, k]^2 for each column, in the columns' own order.
  std::vector<float> importance;
};

}  // namespace pintpot
