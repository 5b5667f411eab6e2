#pragma once

#include <list>
#include <memory>
#include <vector>

#include "backends/cuda/driver.h"
#include "backends/cuda/kernels/all.h"
#include "backends/workspace.h"
#include "os/memory.h"

namespace pintpot::cuda {

/// Throws Error if the GPU cannot be used.
std::unique_ptr<Driver> open_driver(const GpuSpec& gpu);

/// One engine's use of a GPU. Kernels are gathered until something else needs the compute stream. A run of them that
/// comes again unchanged, as a pass of decoding does, is from then on launched as a CUDA graph.
/// Other threads may use the other streams. Every failure throws Error.
class Gpu {
 public:
  /// A point in a stream's work.
  class Fence {
   public:
    explicit Fence(Gpu& gpu);

   private:
    friend class Gpu;
    std::shared_ptr<void> event_;
  };

  /// Memory on the host that the GPU may copy from or to while this lasts, at full speed if it could be pinned.
  class Pinned {
   public:
    Pinned(Gpu& gpu, std::span<std::byte> memory);
    Pinned(const Pinned&) = delete;
    ~Pinned();

   private:
    Gpu& gpu_;
    std::byte* pinned_ = nullptr;
  };

  /// `table_bytes` is at least twice what the tables of any one op take.
  Gpu(const GpuSpec& spec, uint64_t table_bytes);

  const GpuSpec& spec() const { return spec_; }
  /// Zeros, which last as long as this does.
  std::byte* allocate(uint64_t bytes);

  template <class Kernel>
  void launch(Kernel kernel) {
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&kernel);  // Runs are compared as bytes.
#endif
    gather(AllKernels::index_of<Kernel>(), kernel.extent(), block_shape<Kernel>(), shared_bytes(kernel),
           std::as_bytes(std::span(&kernel, 1)));
  }
  /// False, having done nothing, if the library has no algorithm for that shape.
  bool multiply(const CublasMatmul& matmul);

  /// Where the next kernels find a copy of these values. What changes from pass to pass goes this way, so that their
  /// arguments do not.
  template <class Values>
  auto table(const Values& values) {
    const std::span all(values);
    return reinterpret_cast<const decltype(all)::value_type*>(add_table(std::as_bytes(all)));
  }

  void copy(Stream stream, std::byte* to, const std::byte* from, uint64_t bytes);
  void mark(Stream stream, const Fence& fence);
  void follow(Stream stream, const Fence& fence);
  void await(const Fence& fence);
  void await(Stream stream);
  /// Waits for the compute stream, and starts the tables afresh.
  void end_pass();
  /// After a failure: drops what is gathered, and waits for what is not.
  void abandon() noexcept;

 private:
  struct Run {
    std::vector<Launch> launches;
    std::vector<std::byte> arguments;

    bool operator==(const Run&) const = default;
  };
  struct Seen {
    Run run;
    size_t number;
    bool is_recorded;
  };

  void check(Failure failure) const;
  void gather(uint32_t kernel, Extent extent, BlockShape block, uint32_t shared, std::span<const std::byte> arguments);
  const std::byte* add_table(std::span<const std::byte> bytes);
  /// Hands on what is gathered, if the stream is the one for that.
  void submit(Stream stream = Stream::kCompute);
  bool replay();

  const GpuSpec spec_;
  const std::unique_ptr<Driver> driver_;
  Run gathered_;
  /// The latest first.
  std::list<Seen> seen_;

  const Mapping host_tables_;
  std::byte* const tables_;
  uint64_t tables_sent_ = 0;
  uint64_t tables_end_ = 0;
  const Pinned pinned_tables_;
};

}  // namespace pintpot::cuda
