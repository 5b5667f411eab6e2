#pragma once

#include <span>

#include "checkpoint/recipe.h"
#include "tensor/matrix.h"

namespace pintpot {

/// Turns a recipe's rows, in batches of any size, into bytes [begin, end) of its encoder's blocks. Whole blocks are
/// made, so part of one may be written before `out` and after its end.
class BlockFeeder {
 public:
  static uint64_t buffer_bytes(const Recipe& recipe);

  /// `scales` is the whole matrix's array, or null. It receives the scales of the blocks that start in the range.
  BlockFeeder(const Recipe& recipe, uint64_t begin, uint64_t end, std::byte* out, float* scales, std::byte* buffer);

  /// The range of rows that feed() must be given, in order.
  uint64_t first_row() const;
  uint64_t end_row() const;

  /// `rows` may have any plain float type.
  void feed(uint64_t first, const Matrix& rows);
  enum class Verdict { kEncoded, kNotFinite, kOverflowsF16 };
  Verdict finish();

 private:
  /// `position` counts weights, in the order in which they are stored.
  void append(uint64_t position, Matrix weights);
  void flush();

  const Encoder& encoder_;
  size_t columns_;
  uint64_t begin_;
  std::byte* out_;
  float* all_scales_;
  /// The weights that the bytes cover.
  uint64_t first_weight_;
  uint64_t end_weight_;

  /// This buffer is small enough to stay in the CPU's cache from conversion to encoding.
  std::span<float> pending_;
  float* pending_scales_;
  uint64_t pending_position_ = 0;
  size_t pending_count_ = 0;
  Verdict verdict_ = Verdict::kEncoded;
};

}  // namespace pintpot
