#pragma once

#include "backends/cuda/kernels/matmul.h"

// Kernels over feature maps.
namespace pintpot::cuda {

/// A window on each pixel of a strided grid.
struct Patches {
  static constexpr uint32_t kOutside = UINT32_MAX;

  Patches(const Grid& grid, const Window& window)
      : height(grid.height),
        width(grid.width),
        strided_width(grid.strided(window.stride).width),
        size(window.size),
        stride(window.stride),
        dilation(window.dilation) {}

  constexpr uint32_t taps() const { return size * size; }
  constexpr uint32_t pixel_under(uint32_t pixel, uint32_t tap) const {
    // Those before the edge wrap round to large numbers.
    const uint32_t line = pixel / strided_width * stride + (tap / size - size / 2) * dilation;
    const uint32_t place = pixel % strided_width * stride + (tap % size - size / 2) * dilation;
    return line < height && place < width ? line * width + place : kOutside;
  }

  uint32_t height, width, strided_width, size, stride, dilation;
};

/// For Tiled. The sum runs by tap and then by channel. `scales`, `shifts` and `residual` have y's columns.
struct ConvolutionTerms {
  static constexpr Lies left_lies = Lies::kAlongSum;
  static constexpr Lies right_lies = Lies::kAlongSum;

  constexpr uint32_t depth() const { return filters.columns; }
  PINTPOT_DEVICE float left(uint32_t m, uint32_t k) const {
    const uint32_t pixel = patches.pixel_under(m, k / x.columns);
    return pixel == Patches::kOutside ? 0 : x.get(pixel, k % x.columns);
  }
  PINTPOT_DEVICE float right(uint32_t k, uint32_t n) const {
    return filters.get(n, k % x.columns * patches.taps() + k / x.columns);
  }
  PINTPOT_DEVICE float start(uint32_t /*m*/, uint32_t /*n*/) const { return 0; }
  PINTPOT_DEVICE float finish(uint32_t m, uint32_t n, float sum) const {
    const float value = fmaf(sum, scales.get(0, n), shifts.get(0, n)) + residual.get_or(m, n, 0);
    return rectifies && value < 0 ? 0 : value;
  }

  Patches patches;
  View x, filters, scales, shifts, residual, y;
  DType dtype;
  bool rectifies;
};

void enqueue(auto& gpu, const kernel::Conv2d& k) {
  k.visit([&](std::span<const Panel> panels) {
    for (const Panel& panel : panels) {
      const auto own = [&](const Matrix& all, size_t start = 0) {
        return all.columns == 0 ? all : all.slice_columns(start + panel.first_row, panel.rows);
      };
      gpu.launch(Tiled<ConvolutionTerms>{{{k.grid, k.window},
                                          k.x,
                                          panel.plain(),
                                          own(k.scales_and_shifts),
                                          own(k.scales_and_shifts, k.y.columns),
                                          own(k.residual),
                                          own(k.y),
                                          k.dtype,
                                          k.rectifies}});
    }
  });
}

struct MaxPool {
  Extent extent() const { return y.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t channel) const {
    float largest = -INFINITY;
    for (uint32_t tap = 0; tap < patches.taps(); ++tap) {
      const uint32_t pixel = patches.pixel_under(r, tap);
      if (pixel != Patches::kOutside) largest = fmaxf(largest, x.get(pixel, channel));
    }
    y.set(r, channel, largest);
  }

  Patches patches;
  View x, y;
};

void enqueue(auto& gpu, const kernel::MaxPool& k) { gpu.launch(MaxPool{{k.grid, k.window}, k.x, k.y}); }

struct ScalesAndShifts {
  Extent extent() const { return bias.extent(); }
  PINTPOT_DEVICE void at(uint32_t /*row*/, uint32_t c) const {
    const float scale = gain ? gain.get(0, c) / sqrtf(variance.get(0, c) + epsilon) : 1;
    y.set(0, c, scale);
    y.set(0, bias.columns + c, bias.get(0, c) - mean.get_or(0, c, 0) * scale);
  }

  float epsilon;
  View bias, gain, mean, variance, y;
};

void enqueue(auto& gpu, const kernel::ScalesAndShifts& k) {
  gpu.launch(ScalesAndShifts{k.epsilon, k.bias, k.gain, k.mean, k.variance, k.y});
}

using ImageKernels = KernelList<Tiled<ConvolutionTerms>, MaxPool, ScalesAndShifts>;

}  // namespace pintpot::cuda
