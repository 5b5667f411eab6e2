#pragma once

#include "backends/cuda/gpu.h"
#include "backends/shapes.h"

// Their namesakes on the CPU, for matrices and pages on the GPU.
namespace pintpot::cuda {

DropoutMask dropout_on(Gpu& gpu, const Dropout& dropout);

void store_keys_and_values(Gpu& gpu, const AttentionShape& shape, const Matrix& keys, const Matrix& values,
                           std::span<const AttentionSpan> spans);

void attend(Gpu& gpu, const AttentionShape& shape, const Matrix& queries, const Matrix& bias,
            std::span<const AttentionSpan> spans, const Matrix& state, const Matrix& y, const Dropout& dropout);

/// `room` has a float for each row and head.
void attention_backward(Gpu& gpu, const AttentionGradient& task, const Matrix& room);

}  // namespace pintpot::cuda
