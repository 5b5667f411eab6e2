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

/// Quantizes f32 weights into an encoding's bytes, a block at a time. It is the last step of a recipe.
///
/// A tensor's bytes are its blocks in order, and then a tail for encodings that keep their scales apart. An encoding
/// whose blocks carry their own scales needs only encode().
class Encoder {
 public:
  /// One of the safetensors tensors that the encoded bytes are split into, in order.
  struct Part {
    std::string name;
    DType dtype;
    Shape shape;
  };

  /// Blocks may span rows. If rows are interleaved (see Encoding), each row must be a whole number of blocks.
  explicit Encoder(BlockSize block, size_t interleaved_rows = 0, uint64_t tail_bytes = 0)
      : block_(block), interleaved_rows_(interleaved_rows), tail_bytes_(tail_bytes) {}
  virtual ~Encoder() = default;

  /// `weights` are finite, and are whole blocks except at the tensor's end. `first` is the index of weights[0] in the
  /// tensor. If there is a tail, `scales` gets a value for each block. It is thread-safe and does not throw.
  virtual void encode(std::span<const float> weights, uint64_t first, std::byte* out, float* scales) const = 0;
  /// Builds the tail from the scales of all blocks, which it may overwrite.
  virtual void make_tail(std::span<float> /*scales*/, std::byte* /*tail*/) const {}
  /// The parts of the tensor `name`. Empty if safetensors cannot hold the encoding.
  virtual std::vector<Part> parts(std::string_view /*name*/) const { return {}; }

  /// Whether it stores weights, or their scales, as f16, which the weights must then fit.
  virtual bool rests_on_f16() const { return false; }
  /// For time estimates: the cost of encoding one weight, in matmul FLOPs.
  virtual double operations_each() const { return 100; }

  /// Use this for a merge over weights already in this encoding, where rounding to nearest would erase the update.
  void round_stochastically(std::string_view tensor) {
    // The key differs from that of the merge's own rounding, so that the two are independent.
    noise_ = {std::accumulate(tensor.begin(), tensor.end(), uint64_t{1}, mix), 0};
  }

  BlockSize block() const { return block_; }
  size_t interleaved_rows() const { return interleaved_rows_; }
  uint64_t code_bytes(uint64_t weights) const { return ceil_div(weights * block_.bytes, block_.weights); }
  uint64_t tail_bytes() const { return tail_bytes_; }

 protected:
  /// Returns nothing when rounding to nearest.
  std::optional<RoundingNoise> noise_at(uint64_t index) const { return further_on(noise_, index); }

 private:
  std::optional<RoundingNoise> noise_;
  BlockSize block_;
  size_t interleaved_rows_;
  uint64_t tail_bytes_;
};

}  // namespace pintpot
