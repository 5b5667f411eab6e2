#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/gpu_spec.h"
#include "tensor/matrix.h"

// What the engine asks of the CUDA module. The two have a C++ library each, so nothing is thrown or freed across.
namespace pintpot::cuda {

/// Null, or what went wrong. It lasts until the thread's next call.
using Failure = const char*;

/// Work in a stream runs in order, and beside that of the others.
enum class Stream : uint8_t { kCompute, kWeights, kLoads, kStores };
constexpr size_t kStreamCount = 4;

struct Launch {
  uint32_t kernel;
  uint32_t rows, columns;
  uint32_t threads, columns_in_block;
  uint32_t shared_bytes;
  /// Where its arguments start, among those of its Launches.
  uint32_t offset;

  bool operator==(const Launch&) const = default;
};

struct Launches {
  std::span<const Launch> list;
  const std::byte* arguments;
};

/// y = x * w, or x * transpose(w); onto y, which is f32, if it adds. All are aligned to 16 bytes, and have multiples of
/// 8 columns.
struct CublasMatmul {
  Matrix x, w, y;
  bool transposes;
  bool adds;
};

/// One user's streams on one GPU. Threads may share it, but only one may use the compute stream.
class Driver {
 public:
  virtual ~Driver() = default;

  /// Zeros, which last as long as the driver does.
  virtual Failure allocate(uint64_t bytes, std::byte*& memory) = 0;
  virtual Failure pin(std::span<std::byte> host) = 0;
  virtual Failure unpin(std::byte* host) = 0;
  /// Either way, or within the GPU. Memory on the host must stay as it is until the copy has run.
  virtual Failure copy(Stream stream, std::byte* to, const std::byte* from, uint64_t bytes) = 0;

  virtual Failure launch(const Launches& launches) = 0;
  /// Makes a graph of them, in the place of the one that had this number.
  virtual Failure record(size_t number, const Launches& launches) = 0;
  virtual Failure replay(size_t number) = 0;
  /// An element of y does not depend on the number of x's rows, and neither does whether the library `takes` it.
  virtual Failure multiply(const CublasMatmul& matmul, bool& takes) = 0;

  virtual Failure make_event(void*& event) = 0;
  virtual void free_event(void* event) = 0;
  /// The event comes when the stream has done what it has been given so far. One that was never marked has come.
  virtual Failure mark(Stream stream, void* event) = 0;
  virtual Failure follow(Stream stream, void* event) = 0;
  virtual Failure await(void* event) = 0;
  virtual Failure await(Stream stream) = 0;
};

/// The module's one symbol, `pintpot_cuda`.
struct Module {
  Failure (*count_gpus)(int& count);
  Failure (*describe)(int gpu, GpuFacts& facts);
  /// This makes the process's context on the GPU.
  Failure (*free_bytes)(int gpu, uint64_t& bytes);
  Failure (*open)(int gpu, Driver*& driver);
};

}  // namespace pintpot::cuda
