#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "backends/cuda/kernels/portable.h"

// A stand-in for CUDA's runtime and cuBLASLt, in host memory. It is as awkward as CUDA's rules allow:
// - Kernels run only once the host waits for them. Copies on other streams are as late, or with TEST_GPU_EAGER as
//   early as their events allow, and then threads go in the opposite order.
// - The host cannot touch the GPU's memory, and kernels can touch nothing else.
namespace pintpot::test_gpu {

/// TEST_GPU_<name>
int64_t setting(const char* name, int64_t otherwise);
bool is_eager();
void enqueue(void* stream, std::function<void()> work);
void count(const char* what, uint64_t amount = 1);
[[noreturn]] void fault(const char* what);

/// While a thread group runs.
void set_shared(const std::byte* memory, size_t bytes);

/// What a kernel's function is here.
struct HostKernel {
  size_t argument_bytes;
  uint32_t threads;
  uint32_t columns_in_block;
  void (*run)(const void* kernel, cuda::Extent extent, size_t shared_bytes);
};

}  // namespace pintpot::test_gpu
