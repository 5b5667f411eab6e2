#pragma once

#include "backends/cuda/gpu.h"
#include "backends/shapes.h"

// Their namesakes on the CPU, for matrices and states on the GPU.
namespace pintpot::cuda {

void convolve(Gpu& gpu, const Matrix& weights, const Matrix& x, const Matrix& y, const Carry& carry, bool backwards);

void run_delta_rule(Gpu& gpu, const DeltaShape& shape, const DeltaInputs& inputs, const Matrix& y, const Carry& carry);

void delta_rule_backward(Gpu& gpu, const DeltaShape& shape, const DeltaInputs& inputs, const Matrix& dy,
                         const DeltaInputs& gradients, const Matrix& room);

}  // namespace pintpot::cuda
