#pragma once

#include <span>

#include "backends/shapes.h"
#include "backends/workspace.h"
#include "tensor/panel.h"

// Kernels over feature maps.
namespace pintpot::cpu {

/// A convolution's weight in the order of its matmuls: in strips of filters, by tap and then by channel.
struct Filters {
  Window window;
  size_t channels;
  /// Of both sides of the matmuls: f32 or bf16.
  DType dtype;
  /// packed_filter_floats() of room.
  std::byte* packed;

  size_t depth() const { return window.taps() * channels; }
};

/// Puts some filters in their places. `panels` are plain rows [channels, taps], from a multiple of 16 on.
void pack_filters(std::span<const Panel> panels, const Filters& filters, const Workers& workers);

/// What becomes of a sum: sum * scale + shift + residual, and then its positive part if it `rectifies`.
struct Finish {
  /// One row: each filter's scale, then each one's shift.
  Matrix affine;
  /// In f32. It may be the result, or have no columns.
  Matrix residual;
  bool rectifies;
};

/// Taps beyond the grid read zeros.
///
/// Shapes:   x [grid's pixels, channels] in f32 or the filters' type -> y [strided grid's pixels, filters] in either.
/// Numerics: each element is summed strictly in order, in f32, so it depends on neither the threads nor the scratch.
/// Memory:   patches are gathered into the scratch, a block of pixels and of taps at a time.
void convolve_grid(const Matrix& x, Grid grid, const Filters& filters, const Finish& finish, const Matrix& y,
                   const Workers& workers);

/// Each channel's largest value under the window. x is f32, and y f32 or bf16.
void max_pool(const Matrix& x, Grid grid, const Window& window, const Matrix& y, const Workers& workers);

}  // namespace pintpot::cpu
