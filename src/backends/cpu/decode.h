#pragma once

#include "tensor/panel.h"

namespace pintpot::cpu {

/// The weights of a panel of any encoding and shape, computed in f32 and rounded once to `out`, any plain float of the
/// same shape. Runs on the calling thread. Fastest from a column that is a multiple of 256.
void decode(const Panel& panel, const Matrix& out);

/// One for each row of a panel that has_row_scales().
void row_scales(const Panel& panel, float* scales);

}  // namespace pintpot::cpu
