#pragma once

#include <cstddef>

#include "util/thread_pool.h"

namespace pintpot::cpu {

/// The threads that a kernel runs on, and the memory that each may use. Kernels never allocate.
struct Workers {
  ThreadPool& pool;
  std::byte* scratch;
  size_t scratch_bytes_each;

  std::byte* scratch_of(size_t worker) const { return scratch + worker * scratch_bytes_each; }
};

/// Every kernel runs with this much scratch for each worker.
constexpr size_t kMinScratchBytes = 64 * kKiB;

}  // namespace pintpot::cpu
