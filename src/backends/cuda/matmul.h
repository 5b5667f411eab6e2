#pragma once

#include "backends/cuda/gpu.h"

namespace pintpot::cuda {

/// Matmuls with panels of weights. The kernel is chosen by a row's role and never by how many rows there are: our own
/// for those that are being decoded, and cuBLASLt for the others, where their shape allows it. Weights are rounded to
/// the type of the other operand.
class Matmuls {
 public:
  /// `staging` takes decoded weights, and holds at least kGpuStagedRows of any weight's rows in f32.
  Matmuls(Gpu& gpu, std::span<std::byte> staging) : gpu_(gpu), staging_(staging) {}

  /// See kernel::Matmul.
  void multiply(const Matrix& x, size_t decoding_rows, std::span<const GpuPanel> panels, const Matrix& y,
                bool adds) const;

  /// dx = dy * the panel, or dx plus that. dy has the panel's rows as its columns, and dx all of the matrix's columns.
  void backward(const Matrix& dy, const GpuPanel& panel, const Matrix& dx, bool adds) const;

  /// It is free between matmuls.
  std::span<std::byte> staging() const { return staging_; }

 private:
  void multiply_rows(const Matrix& x, std::span<const GpuPanel> panels, const Matrix& y, bool adds) const;
  /// Calls `use(first row, rows)` with the panel as plain rows of that type.
  template <class Use>
  void decoded(const GpuPanel& panel, DType dtype, bool as_stored, const Use& use) const;
  void multiply_plain(const CublasMatmul& matmul) const;

  Gpu& gpu_;
  const std::span<std::byte> staging_;
};

}  // namespace pintpot::cuda
