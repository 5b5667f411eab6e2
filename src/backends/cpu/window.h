#pragma once

#include <cstddef>

#include "util/size.h"

namespace pintpot::cpu {

/// The shape of a feature map, which is a matrix with a row for each pixel, line after line.
struct Grid {
  size_t height = 0;
  size_t width = 0;

  size_t pixels() const { return height * width; }
  /// What is left when only every `stride`th pixel of every `stride`th line is kept.
  Grid strided(size_t stride) const { return {ceil_div(height, stride), ceil_div(width, stride)}; }
};

/// A square of an odd number of taps each way, `dilation` pixels apart, centred on each pixel of the strided grid.
struct Window {
  size_t size = 1;
  size_t stride = 1;
  size_t dilation = 1;

  size_t taps() const { return size * size; }
};

/// The floats that a convolution's filters take once they are packed.
constexpr size_t packed_filter_floats(size_t filters, size_t depth) {
  return round_up<size_t>(filters, 64) * round_up<size_t>(depth, 2);
}

}  // namespace pintpot::cpu
