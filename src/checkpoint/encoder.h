#pragma once

#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/tensor.h"
#include "tensor/encoding.h"
#include "tensor/rounding_noise.h"
#include "util/random.h"
#include "util/size.h"

namespace pintpot {

/// The end of a recipe: weights in f32 go in, a block at a time, and an encoding's bytes come out.
///
/// A tensor's bytes are its blocks in order, and then a tail for encodings that keep their scales apart. An encoding
/// whose blocks carry their own scales needs only encode().
class Encoder {
 public:
  /// One of the safetensors tensors that those bytes are, one after another.
  struct Part {
    std::string name;
    DType dtype;
    Shape shape;
  };

  /// Blocks run on across rows, unless rows are interleaved (see Encoding), when a row must be whole blocks.
  explicit Encoder(BlockSize block, size_t interleaved_rows = 0, uint64_t tail_bytes = 0)
      : block_(block), interleaved_rows_(interleaved_rows), tail_bytes_(tail_bytes) {}
  virtual ~Encoder() = default;

  /// `weights` are finite, and whole blocks but for a tensor's last. `first` is the index in the tensor of the first.
  /// If there is a tail, `scales` gets a value for each block. Called on many threads at once, and throws nothing.
  virtual void encode(std::span<const float> weights, uint64_t first, std::byte* out, float* scales) const = 0;
  /// From the scales of all blocks, which it may overwrite.
  virtual void make_tail(std::span<float> /*scales*/, std::byte* /*tail*/) const {}
  /// For the tensor of that name. None if safetensors cannot hold the encoding.
  virtual std::vector<Part> parts(std::string_view /*name*/) const { return {}; }

  /// Whether it stores weights, or their scales, as f16, which the weights must then fit.
  virtual bool rests_on_f16() const { return false; }
  /// For estimates: as many of a product's operations as take as long as encoding a weight.
  virtual double operations_each() const { return 100; }

  /// For a tensor whose weights are this encoding's own plus an update, which rounding to the nearest would remove.
  void round_stochastically(std::string_view tensor) {
    // Another key than that of a merge's own rounding, whose choices these must not follow.
    noise_ = {std::accumulate(tensor.begin(), tensor.end(), uint64_t{1}, mix), 0};
  }

  BlockSize block() const { return block_; }
  size_t interleaved_rows() const { return interleaved_rows_; }
  uint64_t code_bytes(uint64_t weights) const { return ceil_div(weights * block_.bytes, block_.weights); }
  uint64_t tail_bytes() const { return tail_bytes_; }

 protected:
  /// Nothing for rounding to the nearest.
  std::optional<RoundingNoise> noise_at(uint64_t index) const { return further_on(noise_, index); }

 private:
  std::optional<RoundingNoise> noise_;
  BlockSize block_;
  size_t interleaved_rows_;
  uint64_t tail_bytes_;
};

}  // namespace pintpot
