#pragma once

#include "backends/cuda/matmul.h"
#include "runtime/gpu/gpu_memory.h"
#include "runtime/gpu/gpu_weights.h"

namespace pintpot {

/// All that ops on a GPU work with, besides their step.
class GpuWork {
 public:
  GpuWork(const GpuPlan& plan, const WeightPlan& weight_plan, WeightStore& store, std::optional<File> scratch);

  /// Pinned RAM in that shape. It lasts until the next is asked for and the copies so far have run.
  Matrix on_host(Matrix shape);
  void send(const Matrix& host, const Matrix& to);
  /// Waits for the kernels so far.
  Matrix fetch(const Matrix& value);
  /// Floats for each row of a pass, which last for one op.
  Matrix row_floats(size_t rows, size_t count) const {
    return {row_floats_, DType::kF32, rows, count, count * sizeof(float)};
  }
  /// Waits for the copies so far, after which on_host() starts again from the first byte.
  void rewind_exchange();
  void end_pass();

  cuda::Gpu gpu;
  GpuMemory site;
  const cuda::Matmuls products;
  GpuWeights weights;
  GpuExperts experts;

 private:
  std::byte* const row_floats_;
  const Mapping exchange_;
  const cuda::Gpu::Pinned pinned_;
  uint64_t exchanged_ = 0;
};

/// From a matrix's first byte to its last.
inline uint64_t span_bytes(const Matrix& m) {
  return m.rows == 0 ? 0 : (m.rows - 1) * m.stride + m.columns * dtype_bytes(m.dtype);
}

/// One row, as every row.
inline Matrix repeated(Matrix row) {
  row.stride = 0;
  return row;
}

}  // namespace pintpot
