#pragma once

#include <cstddef>

#include "backends/workspace.h"
#include "tensor/matrix.h"

// Kernels that go through one sequence's rows in order, and carry a state of a fixed size from call to call. Every row
// is worked out by the same steps wherever a call starts, so the bits do not depend on how a sequence is cut.
namespace pintpot::cpu {

/// y[t] = the sum of weights[channel, i] * x[t + 1 + i - taps] over the taps i, in each channel by itself. The weights
/// are any plain float. `backwards` takes the rows from last to first, which is the transpose, and allows no state.
void convolve(const Matrix& weights, const Matrix& x, const Matrix& y, const Carry& carry, bool backwards,
              const Workers& workers);

/// The gated delta rule. Each head has a matrix S [key_dim, value_dim] of f32 that starts at 0, and for each row:
///   S = exp(log decay) * S;  S += strength * k (v - k S);  y = q S / sqrt(key_dim)
void run_delta_rule(const DeltaShape& shape, const DeltaInputs& inputs, const Matrix& y, const Carry& carry,
                    const Workers& workers);

}  // namespace pintpot::cpu
