#pragma once

#include "runtime/device.h"

namespace pintpot {

/// For a plan that has a GPU.
std::unique_ptr<Device> make_gpu_device(const Graph& graph, const Plan& plan, WeightStore& weights,
                                        std::optional<File> scratch);

}  // namespace pintpot
