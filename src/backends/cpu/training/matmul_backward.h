#pragma once

#include <span>

#include "backends/workspace.h"
#include "tensor/panel.h"

// The matmuls of training besides multiply(). Each works in the type of its first argument, f32 or bf16, and sums
// every element strictly in order, in f32. So no result depends on the threads, the scratch or the other rows.
namespace pintpot::cpu {

/// dx = prior + dy * W, for the part of W that `panels` are: they lie one below the other.
///
/// Shapes:   dy [m, their rows]; prior, which may be empty or dx, and dx [m, all columns of W] in f32.
/// Numerics: a panel that starts at row 0 starts its columns' sums, and the others go on from dx. So each column's
///           panels must come in order, cut at even rows.
void matmul_backward(const Matrix& dy, std::span<const Panel> panels, const Matrix& prior, const Matrix& dx,
                     const Workers& workers);

/// y += x * transpose(W), for plain panels of few columns. It gives the bits that matmul_backward() gives for the
/// transpose of W.
void add_thin_matmul(const Matrix& x, std::span<const Panel> panels, const Matrix& y, const Workers& workers);

}  // namespace pintpot::cpu
