#pragma once

#include <cstddef>

#include "tensor/matrix.h"
#include "tensor/rounding_noise.h"
#include "util/size.h"

namespace pintpot::cpu {

/// The right factor of a low-rank matmul, [rank, columns] in f32, cut into strips of columns that lie one after
/// another. It owns nothing.
struct PackedFactor {
  static constexpr size_t kStripColumns = 64;

  float* data;
  size_t rank;
  size_t columns;

  static size_t floats(size_t rank, size_t columns) { return rank * round_up(columns, kStripColumns); }

  /// Fills the factor's rows from `first` on, out of any plain float.
  void set_rows(size_t first, const Matrix& rows) const;
};

/// y = x, stochastically rounded to the values of `type`. x is in f32, and y is in `type` or in f32. y may be x.
void round_stochastically(const Matrix& x, DType type, RoundingNoise noise, const Matrix& y);

/// y = base + scale * left * right, on the calling thread.
///
/// Shapes:   base and y [m, n] in any plain floats, left [m, rank] in f32. y may be base.
/// Numerics: each element sums over the rank in order, in f32, and is rounded once, to y's type: stochastically,
///           unless its update is zero.
void add_low_rank(const Matrix& base, const Matrix& left, const PackedFactor& right, float scale, RoundingNoise noise,
                  const Matrix& y);

}  // namespace pintpot::cpu
