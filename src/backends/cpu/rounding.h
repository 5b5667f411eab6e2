#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "tensor/matrix.h"
#include "tensor/rounding_noise.h"

// Kernels that round finite weights to codes, on the calling thread.
namespace pintpot::cpu {

constexpr size_t kCodebookBlock = 64;

/// Divides each block of kCodebookBlock weights by its largest magnitude, which goes to `scales`, and takes the nearest
/// of 16 ascending values: the lower on a tie. A byte's first code is its high half. The last block may be short.
/// With `noise`, it rounds stochastically instead, as does the next.
void round_to_codebook(std::span<const float> weights, std::span<const float, 16> codebook, std::byte* codes,
                       float* scales, std::optional<RoundingNoise> noise);

/// codes = round(127 * row / largest), after rounding the row to f16 if it fits there. Returns that largest magnitude.
float round_to_int8(std::span<const float> row, std::byte* codes, std::optional<RoundingNoise> noise);

// GPTQ's, where a weight stands for (its code - 2^(bits - 1)) * its scale.

/// The scale, a positive f16, whose rounding of `weights` has the least sum of importance * error^2, among the one that
/// spans them and some smaller ones. Infinite if they are too large for f16.
float choose_scale(std::span<const float> weights, std::span<const float> importance, size_t bits);

/// One column of some rows of a matrix.
struct alignas(64) FeedbackColumn {
  static constexpr size_t kRows = 64;

  /// Weights in, and out each weight less what it was rounded to.
  float values[kRows];
  /// Scales in, codes out.
  float codes[kRows];
};

/// Rounds the columns from the last to the first, each after adding its row of `carried` and the errors of the later
/// columns times its row of `feedback`.
///
/// Shapes: feedback [n, n] in f32, read above the diagonal; carried [n, kRows] in f32.
void round_with_feedback(std::span<FeedbackColumn> columns, const Matrix& feedback, const Matrix& carried, size_t bits);

}  // namespace pintpot::cpu
