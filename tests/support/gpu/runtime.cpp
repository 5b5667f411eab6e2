#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "machine.h"

struct CUevent_st {
  CUstream_st* stream = nullptr;
  uint64_t count = 0;
};

struct CUstream_st {
  struct Work {
    std::function<void()> run;
    CUevent_st after;
  };

  std::deque<Work> queue;
  uint64_t done = 0;
  bool computes = false;
};

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
};
struct CUgraphExec_st : CUgraph_st {};

namespace pintpot::test_gpu {
namespace {

constexpr uint64_t kAddresses = 64 * kGiB;
constexpr uint64_t kGap = 64 * kKiB;
constexpr int kSharedBytes = 64 * kKiB;

/// The start and end of what a kernel may touch: the allocation that it last did, and its shared memory.
uintptr_t recent[2], shared[2];

struct Machine {
  ~Machine() {
    if (const char* path = std::getenv("TEST_GPU_COUNTS")) {
      std::ofstream file(path, std::ios::app);
      for (const auto& [what, amount] : counts) file << what << ' ' << amount << '\n';
    }
  }

  bool holds(const void* address, size_t bytes) {
    const auto start = reinterpret_cast<uintptr_t>(address);
    const auto after = allocations.upper_bound(start);
    if (after == allocations.begin() || start + bytes > std::prev(after)->second) return false;
    std::tie(recent[0], recent[1]) = *std::prev(after);
    return true;
  }

  void run_until(CUevent_st event) {
    while (event.stream != nullptr && event.stream->done < event.count) {
      const uint64_t done = event.stream->done;
      run_until(event.stream->queue.front().after);
      if (event.stream->done == done) step(*event.stream);
      run_early_copies();
    }
  }

  void step(CUstream_st& stream) {
    const auto work = std::move(stream.queue.front().run);
    stream.queue.pop_front();
    ++stream.done;
    if (!work) return;
    if (!std::exchange(is_open, true)) mprotect(memory, end, PROT_READ | PROT_WRITE);
    work();
  }

  void run_early_copies() {
    for (CUstream_st& stream : streams) {
      while (is_eager() && !stream.computes && !stream.queue.empty()) {
        const CUevent_st after = stream.queue.front().after;
        if (after.stream != nullptr && after.stream->done < after.count) break;
        step(stream);
      }
    }
  }

  std::mutex mutex;
  std::byte* memory =
      static_cast<std::byte*>(mmap(nullptr, kAddresses, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  uint64_t end = 0;
  uint64_t taken = 0;
  bool is_open = false;
  std::map<uintptr_t, uintptr_t> allocations;
  std::map<const void*, size_t> pinned;
  std::map<const void*, int> allowed_shared;
  std::deque<CUstream_st> streams;
  std::map<std::string, uint64_t> counts;
};

Machine machine;
thread_local int current_gpu = 0;

cudaError_t call(const auto& body) {
  const std::scoped_lock lock(machine.mutex);
  // As when a GPU falls off its bus.
  if (machine.counts["kernels"] > static_cast<uint64_t>(setting("LAST_KERNEL", INT64_MAX)))
    return cudaErrorLaunchFailure;
  cudaError_t status = cudaSuccess;
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
  } else {
    status = body();
  }
  machine.run_early_copies();
  if (std::exchange(machine.is_open, false)) mprotect(machine.memory, machine.end, PROT_NONE);
  return status;
}

CUevent_st end_of(CUstream_st* stream) { return {stream, stream->done + stream->queue.size()}; }

uint64_t free_bytes() { return setting("BYTES", 4 * kGiB) - machine.taken; }

/// Empty if a GPU would refuse it.
std::function<void()> prepare(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes) {
  const auto& kernel = *static_cast<const HostKernel*>(function);
  const auto extent = *static_cast<const cuda::Extent*>(arguments[1]);
  const size_t allowed = std::max<size_t>(48 * kKiB, machine.allowed_shared[function]);
  if (block.x != kernel.threads || grid.y == 0 || grid.y > 65535 || grid.x * kernel.columns_in_block < extent.columns ||
      shared_bytes > allowed || kernel.argument_bytes + sizeof extent > 4 * kKiB) {
    return {};
  }
  const auto* bytes = static_cast<const std::byte*>(arguments[0]);
  return [=, copy = std::vector(bytes, bytes + kernel.argument_bytes)] {
    ++machine.counts["kernels"];
    kernel.run(copy.data(), extent, shared_bytes);
  };
}

}  // namespace

int64_t setting(const char* name, int64_t otherwise) {
  static std::map<const char*, const char*> known;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (!known.contains(name)) known[name] = std::getenv((std::string("TEST_GPU_") + name).c_str());
  return known[name] != nullptr ? std::stoll(known[name]) : otherwise;
}

bool is_eager() {
  static const bool eager = setting("EAGER", 0) != 0;
  return eager;
}

void enqueue(void* stream, std::function<void()> work) {
  call([&] { static_cast<cudaStream_t>(stream)->queue.push_back({std::move(work)}); });
}

void count(const char* what, uint64_t amount) {
  call([&] { machine.counts[what] += amount; });
}

void fault(const char* what) {
  std::fprintf(stderr, "test GPU: %s\n", what);
  std::abort();
}

void set_shared(const std::byte* memory, size_t bytes) {
  shared[0] = reinterpret_cast<uintptr_t>(memory);
  shared[1] = shared[0] + bytes;
}

}  // namespace pintpot::test_gpu

using namespace pintpot;
using namespace pintpot::test_gpu;

void cuda::check_access(const void* address, size_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  if ((start & (bytes - 1)) != 0) fault("a kernel's access is not aligned");
  if ((start >= recent[0] && start + bytes <= recent[1]) || (start >= shared[0] && start + bytes <= shared[1])) return;
  if (!machine.holds(address, bytes)) fault("a kernel reaches outside the GPU's memory");
}

const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorMemoryAllocation) return "out of memory";
  return status == cudaErrorLaunchFailure ? "unspecified launch failure" : "invalid argument";
}
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  return call([&] { *version = setting("DRIVER", CUDART_VERSION); });
}
cudaError_t cudaGetDeviceCount(int* gpus) {
  *gpus = setting("COUNT", 1);
  return *gpus > 0 ? cudaSuccess : cudaErrorNoDevice;
}
/// A context is its GPU's number.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** address, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  const auto get = +[](intptr_t* context) { return (*context = current_gpu, 0); };
  const auto set = +[](intptr_t context) { return (current_gpu = context, 0); };
  *address = std::string(name) == "cuCtxGetCurrent" ? reinterpret_cast<void*>(get) : reinterpret_cast<void*>(set);
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int gpu) {
  current_gpu = gpu;
  return gpu < setting("COUNT", 1) ? cudaSuccess : cudaErrorInvalidDevice;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = kSharedBytes;
  return attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin ? cudaSuccess : cudaErrorInvalidValue;
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  std::strcpy(properties->name, "Test GPU");
  properties->major = setting("CAPABILITY", 80) / 10;
  properties->minor = setting("CAPABILITY", 80) % 10;
  properties->multiProcessorCount = 1;
  properties->maxThreadsPerMultiProcessor = 1024;
  // So that tiny models have several panels.
  properties->l2CacheSize = setting("CACHE", 2 * kKiB);
  return cudaSuccess;
}
cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute, int bytes) {
  return bytes > kSharedBytes ? cudaErrorInvalidValue : call([&] { machine.allowed_shared[function] = bytes; });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return call([&] { *total = machine.taken + (*free = free_bytes()); });
}
cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return call([&] {
    if (bytes > free_bytes()) return cudaErrorMemoryAllocation;
    *memory = machine.memory + machine.end;
    machine.allocations[reinterpret_cast<uintptr_t>(*memory)] = reinterpret_cast<uintptr_t>(*memory) + bytes;
    machine.end += round_up(bytes, kGap) + kGap;
    machine.taken += bytes;
    uint64_t& peak = machine.counts["peak_bytes_of_gpu_" + std::to_string(current_gpu)];
    peak = std::max(peak, machine.taken);
    return cudaSuccess;
  });
}
cudaError_t cudaFree(void* memory) {
  return call([&] {
    const auto found = machine.allocations.find(reinterpret_cast<uintptr_t>(memory));
    machine.taken -= found->second - found->first;
    madvise(memory, found->second - found->first, MADV_DONTNEED);
    machine.allocations.erase(found);
    recent[1] = 0;
  });
}
cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned) {
  return call([&] { machine.pinned[memory] = bytes; });
}
cudaError_t cudaHostUnregister(void* memory) {
  return call([&] { machine.pinned.erase(memory); });
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  // Fresh memory is zeros already, and touching it would only make the tests slow.
  return call([&] {
    stream->computes = true;
    return value == 0 && machine.holds(memory, bytes) ? cudaSuccess : cudaErrorInvalidValue;
  });
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return call([&] {
    const bool reaches = machine.holds(to, bytes), leaves = machine.holds(from, bytes);
    if (!reaches && !leaves) return cudaErrorInvalidValue;
    if (!leaves) machine.counts["bytes_sent"] += bytes;
    // A copy may not run on past the end of a pinned range.
    const auto* host = static_cast<const std::byte*>(reaches ? from : to);
    if (const auto after = machine.pinned.upper_bound(host); reaches != leaves && after != machine.pinned.begin()) {
      const auto* end = static_cast<const std::byte*>(std::prev(after)->first) + std::prev(after)->second;
      if (host < end && host + bytes > end) return cudaErrorInvalidValue;
      if (host < end && !leaves) machine.counts["pinned_bytes_sent"] += bytes;
    }
    stream->queue.push_back({[=] { std::memcpy(to, from, bytes); }});
    return cudaSuccess;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return call([&] { *stream = &machine.streams.emplace_back(); });
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call([&] {
    if (!stream->queue.empty()) fault("work is left when its memory goes");
  });
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([&] { machine.run_until(end_of(stream)); });
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return call([&] { stream->queue.push_back({{}, *event}); });
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return call([&] { *event = new CUevent_st; });
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&] { *event = end_of(stream); });
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return call([&] { machine.run_until(*event); });
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t stream) {
  return call([&] {
    auto work = prepare(function, grid, block, arguments, shared_bytes);
    if (!work) return cudaErrorInvalidConfiguration;
    stream->queue.push_back({std::move(work)});
    return cudaSuccess;
  });
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) {
  return call([&] { *graph = new CUgraph_st; });
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}
/// Nodes with nothing between them may run in any order, so only a chain is taken.
cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t waits,
                                   const cudaKernelNodeParams* p) {
  return call([&] {
    const size_t count = graph->nodes.size();
    if (count > 0 && (waits != 1 || reinterpret_cast<uintptr_t>(*after) != count)) return cudaErrorInvalidValue;
    graph->nodes.push_back(prepare(p->func, p->gridDim, p->blockDim, p->kernelParams, p->sharedMemBytes));
    *node = reinterpret_cast<cudaGraphNode_t>(count + 1);  // NOLINT(performance-no-int-to-ptr)
    return graph->nodes.back() ? cudaSuccess : cudaErrorInvalidConfiguration;
  });
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  return call([&] {
    ++machine.counts["graphs_made"];
    *ready = new CUgraphExec_st{*graph};
  });
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  delete ready;
  return cudaSuccess;
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  return call([&] {
    ++machine.counts["graphs_launched"];
    for (const auto& node : ready->nodes) stream->queue.push_back({node});
  });
}
