#pragma once

#include <span>

#include "backends/cpu/workers.h"
#include "tensor/panel.h"

namespace pintpot::cpu {

/// dy is rounded in blocks of this many columns, so that is where the weight may be cut.
constexpr size_t kInt8BlockRows = 256;

/// The floats that matmul_backward_int8() needs for each row of dy: a block has its codes, and a line for their terms.
constexpr size_t int8_staging_width(size_t columns) {
  return ceil_div(columns, kInt8BlockRows) * (kInt8BlockRows + 64) / sizeof(float);
}

/// matmul_backward() for panels of I8 codes with a scale for each row. Those scales are folded into dy, which is then
/// rounded to int8 with a scale for each row of each block. A block's sums are exact, and blocks are added in order.
void matmul_backward_int8(const Matrix& dy, std::span<const Panel> panels, const Matrix& prior, const Matrix& dx,
                          const Matrix& staging, const Workers& workers);

}  // namespace pintpot::cpu
