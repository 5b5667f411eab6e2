#pragma once

#include <span>

#include "backends/workspace.h"
#include "tensor/panel.h"

namespace pintpot::cpu {

/// matmul_backward() for panels of I8 codes with a scale for each row. Those scales are folded into dy, which is then
/// rounded to int8 with a scale for each row of each block. A block's sums are exact, and blocks are added in order.
void matmul_backward_int8(const Matrix& dy, std::span<const Panel> panels, const Matrix& prior, const Matrix& dx,
                          const Matrix& staging, const Workers& workers);

}  // namespace pintpot::cpu
