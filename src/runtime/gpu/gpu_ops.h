#pragma once

#include "runtime/cpu_ops.h"
#include "runtime/gpu/gpu_work.h"

namespace pintpot {

/// Launches an op's kernels. The step's matrices and pages are on the GPU.
void run_on_gpu(const Op& op, const Step& step, GpuWork& work);

/// How many of the first rows of the step's result are being decoded.
size_t decoding_rows(const Step& step);

/// op::Linear, with a look at each of the weight's panels.
void matmul_on_gpu(const Step& step, GpuWork& work, GpuWeights::Use observe);

/// Shows runs of a head's rows, each with its logits for x, which lie in `room`.
void over_logits(const Step& step, GpuWork& work, float cap, const Matrix& room,
                 FunctionRef<void(const cuda::GpuPanel& run, const cuda::Logits& logits)> use);

}  // namespace pintpot
