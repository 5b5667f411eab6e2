#pragma once

#include "runtime/cpu_experts.h"
#include "runtime/gpu/gpu_work.h"

// Their namesakes on the CPU. The host reads the shares, to learn which experts are needed.
namespace pintpot {

void mix_experts(const ExpertStep& step, GpuWork& work, size_t decoding_rows, const Matrix& x, const Matrix& y);

void mix_experts_backward(const ExpertStep& step, GpuWork& work, const Matrix& dy, const Matrix& dx,
                          const Matrix& by_shares);

}  // namespace pintpot
