#pragma once

#include <span>

#include "backends/cpu/dropout.h"
#include "backends/cpu/workers.h"
#include "tensor/matrix.h"

namespace pintpot::cpu {

constexpr size_t kPageTokens = 16;
/// The softmax is taken over blocks at fixed positions, so a result is the same however a sequence was cut into passes.
constexpr size_t kBlockPages = 4;
constexpr size_t kBlockTokens = kBlockPages * kPageTokens;
constexpr size_t kMaxHeadDim = 512;

struct AttentionShape {
  size_t heads;
  size_t kv_heads;
  size_t head_dim;
  /// A query sees this many positions, its own included.
  size_t window;
  float scale;
  /// Of the cached keys and values, and of both matmuls' inputs: f32 or bf16.
  DType dtype;
  /// If not 0, a scaled score s becomes soft_cap * tanh(s / soft_cap).
  float soft_cap = 0;
  /// Whether each head's softmax has one more logit, which has no value.
  bool has_sinks = false;

  size_t padded_dim() const { return round_up<size_t>(head_dim, 16); }
  /// A page holds one layer's keys and values for kPageTokens positions, head after head.
  size_t head_bytes() const { return 2 * kPageTokens * padded_dim() * dtype_bytes(dtype); }
  size_t page_bytes() const { return kv_heads * head_bytes(); }
  /// For each row and head: the weighted values so far, the largest score and the sum of the weights.
  size_t state_floats() const { return padded_dim() + 16; }
  size_t first_visible(size_t position) const { return position < window ? 0 : position + 1 - window; }
};

/// Consecutive rows of one sequence, and a run of its pages that starts on a block.
struct AttentionSpan {
  size_t first_row;
  size_t rows;
  size_t first_position;
  size_t first_page;
  std::span<std::byte* const> pages;
  /// If not 0, every row sees this many positions, instead of those up to its own.
  size_t source_length;

  size_t begin() const { return first_page * kPageTokens; }
  size_t end() const { return (first_page + pages.size()) * kPageTokens; }
};

/// Writes the keys and values of the rows that fall in each span's pages, clearing a page at its first position.
void store_keys_and_values(const AttentionShape& shape, const Matrix& keys, const Matrix& values,
                           std::span<const AttentionSpan> spans, const Workers& workers);

/// Scores of a head may be shifted by a bias that depends on the key's position minus the query's, and no longer
/// changes beyond `reach`. A head's row of such biases starts at the distance -bias_margin(reach).
constexpr size_t bias_margin(size_t reach) { return reach + kBlockTokens; }
constexpr size_t bias_columns(size_t reach) { return 2 * bias_margin(reach); }

/// softmax(scale * (q k + bias)) v. `bias` is one row of all heads' biases, or has no columns. For a shape that has
/// sinks it holds those instead, one for each head.
/// A sequence's pages may come over several calls, in order and at most one span a call; `state`
/// [rows, heads * state_floats()] carries the sums between calls, and a row of y is written once its last key
/// has come. y is any plain float. Dropout is of the probabilities.
void attend(const AttentionShape& shape, const Matrix& queries, const Matrix& bias,
            std::span<const AttentionSpan> spans, const Matrix& state, const Matrix& y, const Workers& workers,
            const Dropout& dropout = {});

}  // namespace pintpot::cpu
