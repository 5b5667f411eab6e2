#pragma once

#include <span>

#include "backends/workspace.h"
#include "tensor/panel.h"

namespace pintpot::cpu {

/// y = x * transpose(W), where W is the rows of `panels` one after another. The panels share their columns, and if
/// those are not the first of their matrix, the matmul is added to y.
///
/// Shapes:   x [m, k] in f32 or bf16, or from stage_inputs(); each panel n_i rows of a row-major encoding, from a
/// column
///           that is a multiple of kColumnRun -> y [m, sum of n_i] in f32.
/// Numerics: weights are rounded to x's type. Each lane sums its own share of a fixed block of k, a fixed tree adds
///           the lanes, and blocks are added in order. So an element of y depends only on its own row of x and of W:
///           not on m, the panels, the threads or the scratch.
void multiply(const Matrix& x, std::span<const Panel> panels, const Matrix& y, const Workers& workers);

inline void multiply(const Matrix& x, const Panel& w, const Matrix& y, const Workers& workers) {
  multiply(x, {&w, 1}, y, workers);
}

/// x as the panels of a weight want it: itself, or a copy in `staging` that has the columns in the panel's order, or is
/// rounded. Rounding has many scales in a row, so that a large value coarsens few others.
Matrix stage_inputs(const Matrix& x, const Panel& panel, InputRounding rounding, const Matrix& staging,
                    const Workers& workers);

}  // namespace pintpot::cpu
