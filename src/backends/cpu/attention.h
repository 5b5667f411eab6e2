#pragma once

#include <span>

#include "backends/shapes.h"
#include "backends/workspace.h"
#include "tensor/matrix.h"

namespace pintpot::cpu {

/// Writes the keys and values of the rows that fall in each span's pages, clearing a page at its first position.
void store_keys_and_values(const AttentionShape& shape, const Matrix& keys, const Matrix& values,
                           std::span<const AttentionSpan> spans, const Workers& workers);

/// softmax(scale * (q k + bias)) v. `bias` is one row of all heads' biases, or has no columns. For a shape that has
/// sinks it holds those instead, one for each head.
/// A sequence's pages may come over several calls, in order and at most one span a call; `state`
/// [rows, heads * state_floats()] carries the sums between calls, and a row of y is written once its last key
/// has come. y is any plain float. Dropout is of the probabilities.
void attend(const AttentionShape& shape, const Matrix& queries, const Matrix& bias,
            std::span<const AttentionSpan> spans, const Matrix& state, const Matrix& y, const Workers& workers,
            const Dropout& dropout = {});

}  // namespace pintpot::cpu
