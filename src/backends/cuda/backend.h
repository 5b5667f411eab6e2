#pragma once

#include "backends/backend.h"
#include "backends/cuda/matmul.h"
#include "backends/cuda/memory.h"

namespace pintpot::cuda {

/// It has each kernel for which there is an overload of enqueue(). Most of those stand beside their device code.
class CudaBackend final : public Backend, public Gpu {
 public:
  CudaBackend(const GpuSpec& spec, const GpuBuffers& buffers, std::optional<File> scratch);

  MemorySpace& memory() override { return memory_; }
  void run(const kernel::Any& kernel, const Workers& workers) override;
  Matrix stage_inputs(const Matrix& x, const Panel& panel, InputRounding rounding, const Matrix& staging,
                      const Workers& workers) override;

  using Backend::fetch;
  void fetch(std::span<Matrix* const> values) override;
  void fill(const Matrix& value, Access write) override;
  void borrow(const Matrix& host, Access change) override;
  void end_pass() override;
  void abandon_pass() noexcept override { abandon(); }

  const Matmuls& matmuls() const { return matmuls_; }
  /// Floats for each row of a pass, which last for one kernel.
  Matrix row_floats(size_t rows, size_t count) const {
    return {row_floats_, DType::kF32, rows, count, count * sizeof(float)};
  }

 private:
  /// Pinned RAM in that shape, from the exchange buffer.
  Matrix on_host(Matrix shape);
  /// Waits for the copies so far, after which the exchange buffer is free.
  void rewind_exchange();

  GpuMemory memory_;
  const Matmuls matmuls_;
  std::byte* const row_floats_;
  const Mapping exchange_;
  const Pinned pinned_exchange_;
  uint64_t exchanged_ = 0;
};

void enqueue(Gpu& gpu, const kernel::StoreKeysAndValues& k);
void enqueue(Gpu& gpu, const kernel::Attend& k);
void enqueue(CudaBackend& gpu, const kernel::AttentionBackward& k);
void enqueue(Gpu& gpu, const kernel::CausalConv1d& k);
void enqueue(Gpu& gpu, const kernel::DeltaRule& k);
void enqueue(Gpu& gpu, const kernel::DeltaRuleBackward& k);

/// The kernels that it has.
KernelSet supported_kernels();

}  // namespace pintpot::cuda
