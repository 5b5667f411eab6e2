#pragma once

#include "backends/cpu/training/attention_gradient.h"
#include "backends/cuda/gpu.h"

// Their namesakes on the CPU, for matrices and pages on the GPU.
namespace pintpot::cuda {

Dropout dropout_on(Gpu& gpu, const cpu::Dropout& dropout);

void store_keys_and_values(Gpu& gpu, const cpu::AttentionShape& shape, const Matrix& keys, const Matrix& values,
                           std::span<const cpu::AttentionSpan> spans);

void attend(Gpu& gpu, const cpu::AttentionShape& shape, const Matrix& queries, const Matrix& bias,
            std::span<const cpu::AttentionSpan> spans, const Matrix& state, const Matrix& y,
            const cpu::Dropout& dropout);

/// `room` has a float for each row and head.
void attention_backward(Gpu& gpu, const cpu::AttentionGradient& task, const Matrix& room);

}  // namespace pintpot::cuda
