#pragma once

#include "graph/builder.h"
#include "ops/columns.h"

// Builder functions for layers that carry a state instead of attending.
namespace pintpot {

/// A causal convolution of each column by itself, with a weight of the shape [columns, 1, taps].
Value convolve(Value x, const Scope& module, size_t taps);

/// x / sqrt(sum(x * x) + epsilon), over each run of `width` columns.
Value normalize_to_length_one(Value x, size_t width, float epsilon);

/// -exp(log_rates) * softplus(x + bias), for two tensors of the shape [width].
Value log_decays(Value x, const Scope& bias, const Scope& log_rates);

/// See cpu::run_delta_rule().
Value delta_rule(const DeltaShape& shape, Value queries_and_keys, Value values, Value strengths, Value log_decays);

/// x is `groups` equal groups of columns. Returns the first of `parts` from every group, then the second, and so on.
Value regroup(Value x, size_t groups, std::initializer_list<op::PickColumns::Run> parts);

}  // namespace pintpot
