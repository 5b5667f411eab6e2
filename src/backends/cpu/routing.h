#pragma once

#include "backends/shapes.h"

// The small kernels around a mixture's experts, on the calling thread. Matrices are f32. A `prior` may be empty, which
// counts as zeros, or the result itself.
namespace pintpot::cpu {

/// shares = softmax(logits) at each row's largest logits, the first of equal ones, and 0 elsewhere.
void route(const Routing& routing, const Matrix& logits, const Matrix& shares);

/// dx = prior + the gradient by the logits. dy is 0 wherever the shares are.
void route_backward(const Routing& routing, const Matrix& prior, const Matrix& dy, const Matrix& logits,
                    const Matrix& shares, const Matrix& dx);

/// y = x * sigmoid(gate), where the gate has one column.
void gate_rows(const Matrix& x, const Matrix& gate, const Matrix& y);

/// dx = prior + the gradient by the gate.
void gate_rows_backward(const Matrix& prior, const Matrix& dy, const Matrix& x, const Matrix& gate, const Matrix& dx);

/// From pairs (g, u), the halves alpha * min(g, limit) and (clamp(u, -limit, limit) + 1) / alpha.
void split_clamped(float alpha, float limit, const Matrix& pairs, const Matrix& halves);
void split_clamped_backward(float alpha, float limit, const Matrix& pairs, const Matrix& by_halves,
                            const Matrix& by_pairs);

/// Of two rows, in a fixed order.
float dot(const Matrix& a, const Matrix& b);

}  // namespace pintpot::cpu
