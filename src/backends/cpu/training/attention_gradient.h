#pragma once

#include <span>

#include "backends/cpu/attention.h"
#include "backends/cpu/dropout.h"

namespace pintpot::cpu {

/// The rows of one whole sequence, and those of the keys that it attends to.
struct AttentionPair {
  size_t first_query;
  size_t queries;
  size_t first_key;
  size_t keys;
};

struct AttentionGradient {
  AttentionShape shape;
  bool causal;
  std::span<const AttentionPair> pairs;
  Dropout dropout;
  /// In shape.dtype.
  Matrix queries, keys, values, dy;
  /// What attend() was given and gave, and what attention_logsumexp() made of its state.
  Matrix bias, y, attention_logsumexp;
  /// In f32, and all as wide as the queries: each head has its own part of dk and dv, for sum_groups() to add up.
  Matrix dq, dk, dv;
};

/// out [rows, heads] = log2 of each softmax's denominator, from the state that attend() leaves. On the calling thread.
void attention_logsumexp(const AttentionShape& shape, const Matrix& state, const Matrix& out);

/// The gradients of attend(). It makes the probabilities again, in tiles at fixed positions, so it holds no matrix of
/// them. Each worker needs attention_gradient_scratch(shape).
void attention_backward(const AttentionGradient& task, const Workers& workers);
size_t attention_gradient_scratch(const AttentionShape& shape);

/// y [rows, kv_heads * head_dim] = the sum of x's heads in each group. All in f32, on the calling thread.
void sum_groups(const AttentionShape& shape, const Matrix& x, const Matrix& y);

}  // namespace pintpot::cpu
