#pragma once

#include <span>

#include "backends/cpu/attention.h"
#include "backends/shapes.h"

namespace pintpot::cpu {

/// out [rows, heads] = log2 of each softmax's denominator, from the state that attend() leaves. On the calling thread.
void attention_logsumexp(const AttentionShape& shape, const Matrix& state, const Matrix& out);

/// The gradients of attend(). It makes the probabilities again, in tiles at fixed positions, so it holds no matrix of
/// them. Each worker needs attention_gradient_scratch(shape).
void attention_backward(const AttentionGradient& task, const Workers& workers);

/// y [rows, kv_heads * head_dim] = the sum of x's heads in each group. All in f32, on the calling thread.
void sum_groups(const AttentionShape& shape, const Matrix& x, const Matrix& y);

}  // namespace pintpot::cpu
