#pragma once

#include "graph/builder.h"

// Builder functions for families that read images. A feature map is a value whose rows are pixels.
namespace pintpot {

/// The red, green and blue of the pass's image.
Value pixels(const Scope& model);

/// A convolution's scales and shifts: those of a batch norm with fixed statistics, or a bias alone.
Value frozen_batch_norm(const Scope& module, size_t channels, float epsilon);
Value bias_alone(const Scope& module, size_t channels);

struct ConvolutionSettings {
  /// With a stride of 1 or 2.
  Window window;
  std::optional<Value> residual;
  bool rectifies = false;
  /// The result's pixels are the tokens of the encoder.
  bool gives_source = false;
};

/// convolution(x) * scales + shifts + residual
Value conv2d(Value x, const Scope& module, Value scales_and_shifts, const ConvolutionSettings& settings);
Value max_pool(Value x, const Window& window);

/// For an encoder whose tokens are the pixels of `map`.
Value grid_sinusoids(Value map, size_t width, float temperature);

/// The rows of each feature map of an image.
std::map<Rows, size_t> count_pixels(Grid image);

}  // namespace pintpot
