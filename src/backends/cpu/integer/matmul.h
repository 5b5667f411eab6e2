#pragma once

#include "tensor/panel.h"

// Matmuls of quantized weights as integers, on the calling thread. multiply() and stage_inputs() share them out.
namespace pintpot::cpu {

/// Whether the panels of a matrix `columns` wide can be multiplied as integers. Groups must be multiples of 32 columns.
bool multiplies_as_integers(const Panel& panel, size_t columns);

/// Rounds each 32 columns of x under their own scale, to staged.dtype, kI8 or kI16, in the order in which the panel's
/// codes are read. A row of `staged` needs staging_width() floats.
void round_groups(const Matrix& x, const Panel& panel, const Matrix& staged);

/// As multiply(), for inputs from round_groups().
void multiply_integers(const Matrix& x, const Panel& w, const Matrix& y, std::span<std::byte> scratch);

}  // namespace pintpot::cpu
