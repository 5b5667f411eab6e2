#pragma once

#include <span>

#include "backends/cpu/workers.h"
#include "base/matrix.h"

namespace pintpot::cpu {

/// y = x * transpose(W), where W is the rows of `panels` one after another.
///
/// Shapes:   x [m, k] in f32 or bf16, each panel [n_i, k] in any plain float -> y [m, sum of n_i] in f32.
/// Numerics: weights are converted to x's type. Each lane sums its own share of a fixed block of k, a fixed tree adds
///           the lanes, and blocks are added in order. So an element of y depends only on its own row of x and of W:
///           not on m, the panels, the threads or the scratch.
void multiply(const Matrix& x, std::span<const Matrix> panels, const Matrix& y, const Workers& workers);

}  // namespace pintpot::cpu
