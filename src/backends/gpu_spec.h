#pragma once

#include <cstdint>

// Finding a GPU. The first call loads the CUDA module, so a job on the CPU never pays for it.
namespace pintpot {

/// Throws InputError, saying why there is none: no module, no driver, an old driver, or no GPU.
int count_gpus();

/// What the driver reports of a GPU.
struct GpuFacts {
  char name[256];
  /// Such as 75 for compute capability 7.5.
  int capability;
  uint32_t shared_bytes;
  uint32_t resident_threads;
  uint64_t cache_bytes;
};

struct GpuSpec : GpuFacts {
  /// Throws InputError if the GPU is not there, or too old.
  explicit GpuSpec(int number);

  bool has_bf16() const { return capability >= 80; }
  /// Bounds on what CUDA's context and libraries take, on the GPU and in RAM.
  uint64_t context_bytes() const;
  static uint64_t host_bytes();
  /// Weights are cut into panels of this size at every budget, because the cuts fix the order of some sums.
  uint64_t panel_bytes() const;
  /// Free memory as a budget counts it: with the context, and less a reserve for kernels that are loaded later.
  uint64_t available_bytes() const;

  int index;
};

}  // namespace pintpot
