#pragma once

#include "pintpot/error.h"
#include "util/size.h"

namespace pintpot {

/// The smallest budget, in whole MiB, for a job that needs `needed` bytes, `overhead` of them outside its pools.
/// Throws BudgetError if `budget` is less.
inline uint64_t require_budget(uint64_t budget, uint64_t needed, uint64_t overhead) {
  const uint64_t minimum = round_up(needed, kMiB);
  if (budget >= minimum) return minimum;
  throw BudgetError(minimum,
                    "a budget of {} is too small: the smallest plan needs {}, of which {} is the program and what it "
                    "reads before the weights. Use --memory {}MiB or more",
                    format_size(budget), format_size(minimum), format_size(overhead), minimum / kMiB);
}

/// The same for a GPU, where the error's smallest budget is that of --gpu-memory.
inline uint64_t require_gpu_budget(uint64_t budget, uint64_t needed, uint64_t context) {
  const uint64_t minimum = round_up(needed, kMiB);
  if (budget >= minimum) return minimum;
  throw BudgetError(minimum,
                    "{} of the GPU is too little: the smallest plan needs {}, of which {} is CUDA's own. Use "
                    "--gpu-memory {}MiB or more, or --device cpu",
                    format_size(budget), format_size(minimum), format_size(context), minimum / kMiB);
}

}  // namespace pintpot
