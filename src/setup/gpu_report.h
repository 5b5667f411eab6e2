#pragma once

#include "pintpot/job.h"
#include "plan/gpu.h"

namespace pintpot {

constexpr const char* kContextItem = "CUDA's own, at most";

/// Where the ops run, as JobPlan::Item::home and as words.
inline const char* working_home(const std::optional<GpuPlan>& gpu) { return gpu ? "gpu" : "memory"; }
std::string_view device_name(const std::optional<GpuPlan>& gpu);

/// Adds what every job has on its GPU, if it has one.
void report_gpu(const std::optional<GpuPlan>& gpu, JobPlan& report);

}  // namespace pintpot
