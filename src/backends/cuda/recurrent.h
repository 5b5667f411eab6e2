#pragma once

#include "backends/cpu/recurrent.h"
#include "backends/cuda/gpu.h"

// Their namesakes on the CPU, for matrices and states on the GPU.
namespace pintpot::cuda {

void convolve(Gpu& gpu, const Matrix& weights, const Matrix& x, const Matrix& y, const cpu::Carry& carry,
              bool backwards);

void run_delta_rule(Gpu& gpu, const cpu::DeltaShape& shape, const cpu::DeltaInputs& inputs, const Matrix& y,
                    const cpu::Carry& carry);

void delta_rule_backward(Gpu& gpu, const cpu::DeltaShape& shape, const cpu::DeltaInputs& inputs, const Matrix& dy,
                         const cpu::DeltaInputs& gradients, const Matrix& room);

}  // namespace pintpot::cuda
