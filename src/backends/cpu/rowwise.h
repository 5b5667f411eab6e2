#pragma once

#include <span>

#include "backends/shapes.h"

// Kernels that treat each row by itself, on the calling thread. Inputs are f32 unless said; outputs of f32 may be
// the first input.
namespace pintpot::cpu {

/// Between any two plain floats, rounding to nearest even.
void convert(const Matrix& x, const Matrix& y);

/// y = a + scale * b. b is any plain float, and a stride of 0 repeats its row.
void add(const Matrix& a, const Matrix& b, float scale, const Matrix& y);

void scale(const Matrix& x, float factor, const Matrix& y);

/// y = cap * tanh(x / cap)
void soft_cap(float cap, const Matrix& x, const Matrix& y);

/// y = activation(x), times `up` unless that has no columns. y is any plain float.
void activate(Activation activation, const Matrix& x, const Matrix& up, const Matrix& y);

/// y = x * gains, where `gains` is one row of any plain float.
void scale_columns(const Matrix& x, const Matrix& gains, const Matrix& y);

float sum_of_squares(std::span<const float> values);

/// x is any plain float.
bool all_finite(const Matrix& x);

/// The first of the largest values, or values.size() if one is NaN or the largest is infinite.
size_t find_largest(std::span<const float> values);

/// The first index from `first` on whose value is above `floor`, or values.size().
size_t find_above(std::span<const float> values, float floor, size_t first);

void log_softmax(std::span<float> values);

}  // namespace pintpot::cpu
