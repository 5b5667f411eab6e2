#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensor/matrix.h"
#include "util/random.h"
#include "util/size.h"

// The parameters and memory layouts that ops, the planner and every backend's kernels agree on.
namespace pintpot {

/// How a matmul's inputs are rounded first, beyond their float type.
enum class InputRounding {
  kNone,
  /// To int8, for weights that are int8 with a scale for each row.
  kInt8Rows,
  /// In groups of 32, if the weights' codes can be multiplied as integers. Only codes of 6 bits follow the choice of
  /// type: narrower ones always get int8, and wider ones never do.
  kInt8Groups,
  kInt16Groups,
};

enum class Activation { kSilu, kRelu, kGelu, kTanhGelu, kSigmoid };

/// gpt-oss's gate: with g = min(gate, limit), it gives g * sigmoid(alpha * g) * (clamp(up, -limit, limit) + 1).
/// Its gates and ups are the even and the odd outputs of one matmul.
struct ClampedGate {
  float alpha;
  float limit;
};

/// RMSNorm, or LayerNorm if it `centers`: x / sqrt(mean(x * x) + epsilon) * (offset + gain).
struct Norm {
  /// Each run of this many columns, a whole row or a head, is normalized by itself.
  size_t width;
  float epsilon;
  /// Whether the mean is first subtracted from x.
  bool centers = false;
  float offset = 0;
};

struct RopeLayout {
  size_t head_dim;
  /// Whether angle i rotates elements 2i and 2i + 1, rather than i and i + the number of angles.
  bool adjacent = false;
  /// Rotates by the negated angles, which is the gradient.
  bool backwards = false;
};

/// Top-k routing in a mixture of experts.
struct Routing {
  size_t chosen;
  /// Whether the softmax is over the chosen experts alone.
  bool normalizes;
};

/// Zeros a fraction of the elements and scales the rest up. The mask is a hash of `id`, the row's key and the column,
/// so the backward pass recomputes it instead of saving it.
struct Dropout {
  float rate = 0;
  /// Numbers the place in the model where it is applied.
  uint64_t id = 0;
  std::span<const uint64_t> row_keys;

  /// In attention a row has a `part` for each head.
  uint64_t key(size_t row, size_t part = 0) const { return rate > 0 ? mix(mix(row_keys[row], id), part) : 0; }
  Dropout from_row(size_t first) const { return rate > 0 ? Dropout{rate, id, row_keys.subspan(first)} : *this; }
};

// Paged attention.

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
  /// The type of both matmuls' inputs.
  DType dtype;
  /// If not 0, a scaled score s becomes soft_cap * tanh(s / soft_cap).
  float soft_cap = 0;
  /// Whether each head's softmax has one more logit, which has no value.
  bool has_sinks = false;
  /// On the CPU, f32 matmuls can read keys and values that are cached in bf16.
  bool narrows_cache = false;

  DType cache_dtype() const { return narrows_cache ? DType::kBF16 : dtype; }
  size_t padded_dim() const { return round_up<size_t>(head_dim, 16); }
  /// A page holds one layer's keys and values for kPageTokens positions, head after head.
  size_t head_bytes() const { return 2 * kPageTokens * padded_dim() * dtype_bytes(cache_dtype()); }
  size_t page_bytes() const { return kv_heads * head_bytes(); }
  /// The online softmax of one row and head: the weighted values so far, the largest score and the sum of the weights.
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

/// A relative position bias depends on the key's position minus the query's, and is constant beyond `reach`. A head's
/// row of such biases starts at the distance -bias_margin(reach).
constexpr size_t bias_margin(size_t reach) { return reach + kBlockTokens; }
constexpr size_t bias_columns(size_t reach) { return 2 * bias_margin(reach); }

/// The rows of one whole sequence's queries, and of the keys that they attend to.
struct AttentionPair {
  size_t first_query;
  size_t queries;
  size_t first_key;
  size_t keys;
};

// Recurrent layers.

/// The state that a recurrent kernel carries from call to call. It holds the committed positions for good, and logs the
/// inputs of later ones, so that draft tokens can be taken back.
struct Carry {
  /// Aligned to a cache line. Null for a whole sequence of which nothing is kept.
  std::byte* state = nullptr;
  /// The rows that the log can hold.
  size_t most_uncommitted = 0;
  size_t first_position = 0;
  /// The number of committed positions before and after the call.
  size_t was_committed = 0;
  size_t committed = 0;
};

constexpr size_t kMaxTaps = 16;

struct ConvolutionShape {
  size_t channels;
  size_t taps;

  size_t state_bytes(size_t most_uncommitted) const {
    return (taps - 1 + most_uncommitted) * padded_stride(channels, DType::kF32);
  }
};

constexpr size_t kMaxDeltaDim = 256;

struct DeltaShape {
  /// Neighbouring heads share a head of queries and keys.
  size_t heads;
  size_t key_heads;
  size_t key_dim;
  size_t value_dim;

  size_t key_width() const { return key_heads * key_dim; }
  size_t value_width() const { return heads * value_dim; }
  size_t head_floats() const { return key_dim * round_up<size_t>(value_dim, 64); }
  size_t log_floats() const { return key_width() + value_width() + 2 * heads; }
  size_t state_bytes(size_t most_uncommitted) const {
    return (heads * head_floats() + most_uncommitted * log_floats()) * sizeof(float);
  }
};

/// The inputs of the gated delta rule: all f32, with the same rows.
struct DeltaInputs {
  /// All the queries, then all the keys.
  Matrix queries_and_keys;
  Matrix values;
  /// A column for each head.
  Matrix strengths;
  Matrix log_decays;

  DeltaInputs slice_rows(size_t first, size_t count) const {
    return {queries_and_keys.slice_rows(first, count), values.slice_rows(first, count),
            strengths.slice_rows(first, count), log_decays.slice_rows(first, count)};
  }
};

// Images.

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

}  // namespace pintpot
