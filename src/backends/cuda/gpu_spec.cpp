#include "backends/gpu_spec.h"

#include <algorithm>

#include "backends/cuda/gpu.h"
#include "os/shared_library.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

using cuda::Failure;
using cuda::Module;

const Module* load_module() {
  try {
    const std::string name = environment_variable({"PINTPOT_CUDA_MODULE"}).value_or("pp_cuda.so");
    return SharedLibrary(name.c_str()).find<const Module>("pintpot_cuda");
  } catch (const Error& error) {
    throw InputError(
        "{}. For NVIDIA's libraries, install pintpot[cuda]. The CUDA module itself is missing from a build made with "
        "no NVIDIA driver or toolkit",
        error.message);
  }
}

const Module& module() {
  static const Module* const loaded = load_module();
  return *loaded;
}

void require(Failure failure) {
  if (failure != nullptr) throw InputError("{}", failure);
}

/// Making a context is what fails on a GPU that is full.
void require_context(Failure failure, const GpuSpec& gpu) {
  if (failure != nullptr) throw Error("cannot use {}: {}. Is another program holding it?", gpu.name, failure);
}

}  // namespace

int count_gpus() {
  int count = 0;
  require(module().count_gpus(count));
  return count;
}

GpuSpec::GpuSpec(int number) : GpuFacts{}, index(number) {
  if (const int count = count_gpus(); index >= count) {
    throw InputError("there is no GPU {}: the driver shows {}, counted from 0", index, count);
  }
  require(module().describe(index, *this));
}

// The driver sets a stack aside for every thread that can be resident.
uint64_t GpuSpec::context_bytes() const { return 256 * kMiB + round_up(resident_threads * 2 * kKiB, kMiB); }

uint64_t GpuSpec::host_bytes() { return 640 * kMiB; }

uint64_t GpuSpec::panel_bytes() const { return std::min(4 * cache_bytes, 16 * kMiB); }

uint64_t GpuSpec::available_bytes() const {
  constexpr uint64_t kLoadedLater = 192 * kMiB;
  uint64_t bytes = 0;
  require_context(module().free_bytes(index, bytes), *this);
  return round_down(bytes + context_bytes() - kLoadedLater, kMiB);
}

std::unique_ptr<cuda::Driver> cuda::open_driver(const GpuSpec& gpu) {
  Driver* driver = nullptr;
  require_context(module().open(gpu.index, driver), gpu);
  return std::unique_ptr<Driver>(driver);
}

}  // namespace pintpot
