#pragma once

#include <array>

#include "runtime/page_cache.h"
#include "runtime/weight_store.h"

namespace pintpot {

/// Everything that one node works with in one pass.
struct Step {
  const Batch& batch;
  const cpu::Workers& workers;
  WeightStore& weights;
  PageCache& pages;
  WeightId weight;
  Matrix result;
  Matrix workspace;
  std::array<Matrix, 3> inputs;
};

void run_on_cpu(const Op& op, const Step& step);

}  // namespace pintpot
