#pragma once

#include "plan/plan.h"
#include "runtime/memory/weight_store.h"
#include "runtime/training_device.h"

namespace pintpot {

/// For a plan that has a GPU. Only the first saved activations stay there: what else lies in the regions comes and
/// goes around its uses, on lanes of its own.
std::unique_ptr<TrainingDevice> make_training_gpu(const Plan& plan, WeightStore& weights, Regions& regions);

}  // namespace pintpot
