#pragma once

#include <memory>
#include <string>

#include "backends/cuda/driver.h"

// Finding a GPU. The module is loaded by the first call, so a job on the CPU never pays for it.
namespace pintpot::cuda {

/// Throws InputError, saying why there is none: no module, no driver, an old one, or no GPU.
int count_gpus();

struct GpuSpec : GpuFacts {
  /// Throws InputError if the GPU is not there, or too old.
  explicit GpuSpec(int number);

  bool has_bf16() const { return capability >= 80; }
  /// Bounds on what CUDA's context and libraries take, on the GPU and in RAM.
  uint64_t context_bytes() const;
  static uint64_t host_bytes();
  /// Weights are cut alike at every budget, because some sums go a panel at a time.
  uint64_t panel_bytes() const;
  /// As a budget counts it: with the context, and without room for the kernels that are loaded later.
  uint64_t available_bytes() const;
  std::unique_ptr<Driver> open() const;

  int index;
};

}  // namespace pintpot::cuda
