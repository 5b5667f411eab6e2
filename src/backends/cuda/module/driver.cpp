// The module's side of backends/cuda/driver.h, on CUDA's runtime.
#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <format>
#include <optional>
#include <vector>

#include "backends/cuda/kernels/portable.h"
#include "backends/cuda/module/cublas_matmul.h"
#include "backends/cuda/module/kernels.h"

namespace pintpot::cuda {
namespace {

/// The first that has tensor cores, or that this toolkit still builds for.
constexpr int kOldestCapability = CUDART_VERSION >= 13000 ? 75 : 70;

Failure attempt(const auto& body) {
  thread_local std::string failure;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return (failure = error.what()).c_str();
  }
}

int attribute_of(int gpu, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, gpu));
  return value;
}

/// Leaves room for what a thread group declares for its sums.
uint32_t most_shared_bytes(int gpu) { return attribute_of(gpu, cudaDevAttrMaxSharedMemoryPerBlockOptin) - 256; }

/// Makes a GPU the thread's current one for a while. A library such as torch must find the thread as it left it, and
/// going back by the GPU's number would make a context there.
class OnGpu {
 public:
  explicit OnGpu(int gpu) {
    static const auto get_context = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
    get_context(&before_);
    check(cudaSetDevice(gpu));
  }
  OnGpu(const OnGpu&) = delete;
  ~OnGpu() { set_context_(before_); }

 private:
  template <class Function>
  static Function* driver_function(const char* name) {
    void* address = nullptr;
    check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault, nullptr));
    return reinterpret_cast<Function*>(address);
  }
  static decltype(&cuCtxSetCurrent) context_setter() {
    static const auto found = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
    return found;
  }

  decltype(&cuCtxSetCurrent) set_context_ = context_setter();
  CUcontext before_ = nullptr;
};

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(int gpu) : gpu_(gpu), allowed_(kernel_functions().size()) {
    for (OwnedStream& stream : streams_) stream = create<OwnedStream>(cudaStreamCreateWithFlags, cudaStreamNonBlocking);
  }

  ~CudaDriver() override {
    attempt([&] { while_ending_.emplace(gpu_); });
  }

  Failure allocate(uint64_t bytes, std::byte*& memory) override {
    return on_gpu([&] {
      void* start = nullptr;
      check(cudaMalloc(&start, bytes));
      allocations_.emplace_back(start);
      check(cudaMemsetAsync(start, 0, bytes, handle(Stream::kCompute)));
      check(cudaStreamSynchronize(handle(Stream::kCompute)));
      memory = static_cast<std::byte*>(start);
    });
  }
  Failure pin(std::span<std::byte> host) override {
    return on_gpu([&] { check(cudaHostRegister(host.data(), host.size(), cudaHostRegisterDefault)); });
  }
  Failure unpin(std::byte* host) override {
    return on_gpu([&] { check(cudaHostUnregister(host)); });
  }
  Failure copy(Stream stream, std::byte* to, const std::byte* from, uint64_t bytes) override {
    return on_gpu([&] { check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle(stream))); });
  }

  Failure launch(const Launches& launches) override {
    return on_gpu([&] {
      for_each_call(launches, [&](const cudaKernelNodeParams& call) {
        check(cudaLaunchKernel(call.func, call.gridDim, call.blockDim, call.kernelParams, call.sharedMemBytes,
                               handle(Stream::kCompute)));
      });
    });
  }
  Failure record(size_t number, const Launches& launches) override {
    return on_gpu([&] {
      const auto graph = create<Owned<cudaGraph_t, cudaGraphDestroy>>(cudaGraphCreate, 0U);
      cudaGraphNode_t last = nullptr;
      for_each_call(launches, [&](const cudaKernelNodeParams& call) {
        const cudaGraphNode_t before = last;
        check(cudaGraphAddKernelNode(&last, graph.get(), before == nullptr ? nullptr : &before,
                                     before == nullptr ? 0 : 1, &call));
      });
      // One that is still running is freed when it ends.
      graphs_[number] = create<Graph>(cudaGraphInstantiateWithFlags, graph.get(), 0ULL);
    });
  }
  Failure replay(size_t number) override {
    return on_gpu([&] { check(cudaGraphLaunch(graphs_.at(number).get(), handle(Stream::kCompute))); });
  }
  Failure multiply(const CublasMatmul& matmul, bool& takes) override {
    return on_gpu([&] { takes = matmuls_.multiply(matmul, handle(Stream::kCompute)); });
  }

  Failure make_event(void*& event) override {
    return on_gpu([&] {
      cudaEvent_t made = nullptr;
      check(cudaEventCreateWithFlags(&made, cudaEventDisableTiming));
      event = made;
    });
  }
  void free_event(void* event) override {
    on_gpu([&] { check(cudaEventDestroy(static_cast<cudaEvent_t>(event))); });
  }
  Failure mark(Stream stream, void* event) override {
    return on_gpu([&] { check(cudaEventRecord(static_cast<cudaEvent_t>(event), handle(stream))); });
  }
  Failure follow(Stream stream, void* event) override {
    return on_gpu([&] { check(cudaStreamWaitEvent(handle(stream), static_cast<cudaEvent_t>(event), 0)); });
  }
  Failure await(void* event) override {
    return on_gpu([&] { check(cudaEventSynchronize(static_cast<cudaEvent_t>(event))); });
  }
  Failure await(Stream stream) override {
    return on_gpu([&] { check(cudaStreamSynchronize(handle(stream))); });
  }

 private:
  using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
  using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  cudaStream_t handle(Stream stream) const { return streams_[static_cast<size_t>(stream)].get(); }

  Failure on_gpu(const auto& body) const {
    return attempt([&] {
      const OnGpu current(gpu_);
      body();
    });
  }

  void for_each_call(const Launches& launches, const auto& use) {
    constexpr uint32_t kMostGridRows = 65535;
    for (const Launch& launch : launches.list) {
      const void* function = kernel_functions()[launch.kernel];
      if (launch.shared_bytes > 0 && !allowed_[launch.kernel]) {
        check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, most_shared_bytes(gpu_)));
        allowed_[launch.kernel] = true;
      }
      Extent extent{launch.rows, launch.columns};
      void* arguments[] = {const_cast<std::byte*>(launches.arguments) + launch.offset, &extent};
      cudaKernelNodeParams call{};
      call.func = const_cast<void*>(function);
      call.gridDim = dim3(ceil_div(launch.columns, launch.columns_in_block), std::min(launch.rows, kMostGridRows));
      call.blockDim = dim3(launch.threads);
      call.sharedMemBytes = launch.shared_bytes;
      call.kernelParams = arguments;
      use(call);
    }
  }

  const int gpu_;
  std::optional<OnGpu> while_ending_;
  std::vector<Owned<void*, cudaFree>> allocations_;
  std::array<OwnedStream, kStreamCount> streams_;
  CublasMatmuls matmuls_;
  std::map<size_t, Graph> graphs_;
  /// The kernels that may have more shared memory than the usual 48 KiB.
  std::vector<bool> allowed_;
};

Failure count_gpus(int& count) {
  return attempt([&] {
    int driver = 0;
    check(cudaDriverGetVersion(&driver));
    if (driver == 0) throw std::runtime_error("there is no NVIDIA driver");
    if (driver / 1000 < CUDART_VERSION / 1000) {
      throw std::runtime_error(
          std::format("the NVIDIA driver is too old: it is for CUDA {}.{}, and this build needs {}", driver / 1000,
                      driver % 1000 / 10, CUDART_VERSION / 1000));
    }
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorNoDevice) {
      throw std::runtime_error("the NVIDIA driver finds no GPU (see CUDA_VISIBLE_DEVICES)");
    }
    check(status);
  });
}

Failure describe(int gpu, GpuFacts& facts) {
  return attempt([&] {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, gpu));
    facts = {.capability = 10 * properties.major + properties.minor,
             .shared_bytes = most_shared_bytes(gpu),
             .resident_threads =
                 static_cast<uint32_t>(properties.multiProcessorCount * properties.maxThreadsPerMultiProcessor),
             .cache_bytes = static_cast<uint64_t>(properties.l2CacheSize)};
    std::memcpy(facts.name, properties.name, sizeof facts.name - 1);
    if (facts.capability >= kOldestCapability) return;
    throw std::runtime_error(std::format("{} has compute capability {:.1f}, and this build needs {:.1f}{}",
                                         properties.name, facts.capability / 10.0, kOldestCapability / 10.0,
                                         facts.capability >= 70 ? ": build it with CUDA 12 (docs/gpu.md)" : ""));
  });
}

Failure free_bytes(int gpu, uint64_t& bytes) {
  return attempt([&] {
    const OnGpu current(gpu);
    size_t total = 0;
    check(cudaMemGetInfo(&bytes, &total));
  });
}

Failure open(int gpu, Driver*& driver) {
  return attempt([&] {
    const OnGpu current(gpu);
    driver = new CudaDriver(gpu);
  });
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const Module pintpot_cuda{count_gpus, describe, free_bytes, open};

}  // namespace pintpot::cuda
