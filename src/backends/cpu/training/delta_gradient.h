#pragma once

#include "backends/cpu/recurrent.h"

namespace pintpot::cpu {

/// The gradients by all of run_delta_rule()'s inputs, for one whole sequence. `room` is f32, and twice as wide as dy.
/// No state is saved: each of four sweeps over the rows builds the state, or its gradient, again as it goes.
void delta_rule_backward(const DeltaShape& shape, const DeltaInputs& inputs, const Matrix& dy,
                         const DeltaInputs& gradients, const Matrix& room, const Workers& workers);

}  // namespace pintpot::cpu
