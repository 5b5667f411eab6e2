#pragma once

#include <cmath>
#include <numbers>

#include "ops/tape.h"

// The ops of a convolutional backbone. A feature map has a row for each pixel of the image after some `halvings`.
namespace pintpot::op {

inline Grid grid_of(const Step& s, size_t halvings) { return s.batch.image.grid.strided(size_t{1} << halvings); }

/// The normalized red, green and blue of each pixel.
struct Pixels {
  OpTraits traits() const { return {.name = "Pixels", .narrows = true, .is_dense = true, .is_source = true}; }
  bool fits(const Widths& w) const { return w.out == 3; }
  void run(const Step& s) const {
    s.backend.fill(s.out[0], [&](const Matrix& y) { (y.dtype == DType::kF32 ? write<float> : write<uint16_t>)(s, y); });
  }

  template <class Element>
  static void write(const Step& s, const Matrix& y) {
    PassImage::Levels exact = *s.batch.image.levels;
    Element levels[3][256];
    for (size_t c = 0; c < 3; ++c) {
      host_backend().run(kernel::Copy{Matrix::of(exact[c]), {reinterpret_cast<std::byte*>(levels[c]), y.dtype, 1, 256}},
                         s.workers);
    }
    s.workers.pool.run_ranges(y.rows, 4096, [&, rgb = s.batch.image.rgb](size_t begin, size_t end) {
      for (size_t pixel = begin; pixel < end; ++pixel) {
        for (size_t c = 0; c < 3; ++c) y.row<Element>(pixel)[c] = levels[c][rgb[3 * pixel + c]];
      }
    });
  }
};

/// DETR's position embedding: sines and cosines in turn of how far down each pixel is, then of how far across.
struct GridSinusoids {
  size_t halvings;
  float temperature;

  OpTraits traits() const { return {.name = "GridSinusoids", .is_source = true}; }
  bool fits(const Widths& w) const { return w.out % 2 == 0; }
  void run(const Step& s) const {
    const Grid grid = grid_of(s, halvings);
    const size_t half = s.out[0].columns / 2;
    const auto write_waves = [&](size_t index, size_t count, float* to) {
      const float phase = (index + 1.0F) / (count + 1e-6F) * 2 * std::numbers::pi_v<float>;
      for (size_t i = 0; i < half; ++i) {
        const float angle = phase / std::pow(temperature, static_cast<float>(i - i % 2) / half);
        to[i] = i % 2 == 0 ? std::sin(angle) : std::cos(angle);
      }
    };
    s.backend.fill(s.out[0], [&](const Matrix& result) {
      const auto at = [&](size_t y, size_t x) { return result.row<float>(y * grid.width + x); };
      for (size_t y = 0; y < grid.height; ++y) {
        write_waves(y, grid.height, at(y, 0));
        for (size_t x = 1; x < grid.width; ++x) std::copy_n(at(y, 0), half, at(y, x));
      }
      for (size_t x = 0; x < grid.width; ++x) {
        write_waves(x, grid.width, at(0, x) + half);
        for (size_t y = 1; y < grid.height; ++y) std::copy_n(at(0, x) + half, half, at(y, x) + half);
      }
    });
  }
};

/// One row: a scale for each channel, then a shift. The inputs are a bias, and for a frozen batch norm its gain, mean
/// and variance.
struct ScalesAndShifts {
  float epsilon = 0;

  OpTraits traits() const { return {"ScalesAndShifts", kernel_set<kernel::ScalesAndShifts>()}; }
  bool fits(const Widths& w) const { return w.out == 2 * w.in[0]; }
  void run(const Step& s) const {
    s.launch(kernel::ScalesAndShifts{epsilon, s.in[0], s.in[1], s.in[2], s.in[3], s.out[0]});
  }
};

/// convolution(x) * scale + shift + residual, and then ReLU if it `rectifies`. Inputs: x, ScalesAndShifts, and perhaps
/// the residual.
struct Conv2d {
  Window window;
  size_t halvings;
  bool rectifies;
  size_t packed_floats;
  /// Set by assign_types: the type of its matmuls' inputs.
  DType dtype = DType::kF32;

  OpTraits traits() const {
    return {.name = "Conv2d",
            .kernels = kernel_set<kernel::Conv2d>(),
            .weight = WeightUse::kPanels,
            .in_place = true,
            .narrows = true,
            .overwritten_input = 2,
            .rounds_input = true,
            .workspace_width = packed_floats,
            .shares_workspace = true};
  }
  bool fits(const Widths& w) const {
    return w.in[0] * window.taps() == w.weight_columns && w.out == w.weight_rows && w.in[1] == 2 * w.out &&
           (w.in[2] == 0 || w.in[2] == w.out);
  }
  void run(const Step& s) const {
    const auto visit = [&](PanelsUser use) { s.visit_weight(use); };
    s.launch(kernel::Conv2d{window, grid_of(s, halvings), dtype, rectifies, visit, s.in[0], s.in[1], s.in[2], s.out[0],
                            s.out[1]});
  }
};

struct MaxPool {
  Window window;
  size_t halvings;

  OpTraits traits() const { return {.name = "MaxPool", .kernels = kernel_set<kernel::MaxPool>(), .narrows = true}; }
  bool fits(const Widths& w) const { return w.are_equal(1); }
  void run(const Step& s) const { s.launch(kernel::MaxPool{window, grid_of(s, halvings), s.in[0], s.out[0]}); }
};

}  // namespace pintpot::op
