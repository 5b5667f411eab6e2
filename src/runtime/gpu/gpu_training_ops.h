#pragma once

#include "runtime/cpu_training_ops.h"
#include "runtime/gpu/gpu_work.h"

namespace pintpot {

/// Launches an instruction's kernels. The step's matrices and pages are on the GPU.
void run_on_gpu(const TrainingStep& step, GpuWork& work);

}  // namespace pintpot
