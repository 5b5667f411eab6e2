#pragma once

#include "models/layers/rope.h"

namespace pintpot {

struct Qkv {
  Value queries;
  Value keys;
  Value values;
};

/// q_proj, k_proj and v_proj. With `qk_norm`, q_norm and k_norm then normalize each head.
Qkv project_qkv(const Decoder& d, const Scope& module, Value x, Bias bias, bool qk_norm = false);

/// Splits the output of a fused projection.
Qkv split_qkv(Value fused, size_t query_width);

/// Sliding-window attention: the window's size, and which layers have it.
struct SlidingWindow {
  size_t size = SIZE_MAX;
  /// The rule for a config that has no `layer_types`.
  std::function<bool(size_t index)> usually_slides = [](size_t) { return true; };

  bool slides(const Decoder& d, const DecoderLayer& layer) const;
};

/// Reads `sliding_window`. With a `period`, every period-th layer has full attention instead.
SlidingWindow read_window(const Decoder& d, size_t period = SIZE_MAX);

/// Causal attention, with the config's `attention_dropout`.
Value attend(const Decoder& d, const Qkv& qkv, const AttentionSettings& settings);

struct RopeAttentionOptions {
  SlidingWindow window;
  RopeOptions rope;
  /// Set if the sliding layers have a RoPE of their own.
  std::optional<RopeOptions> sliding_rope;
  /// As in AttentionSettings.
  std::optional<float> scale;
  float soft_cap = 0;
};

/// The part of self-attention between its projections: RoPE, then full or sliding-window attention.
class RopeAttention {
 public:
  RopeAttention(Decoder& d, RopeAttentionOptions options);

  Value operator()(const DecoderLayer& layer, const Qkv& qkv, std::optional<Value> sinks = std::nullopt);
  Value without_rope(const DecoderLayer& layer, const Qkv& qkv, std::optional<Value> sinks = std::nullopt) const;

 private:
  const Decoder& decoder_;
  RopeAttentionOptions options_;
  Rope full_rope_;
  Rope sliding_rope_;
};

struct ProjectionOptions {
  /// Each is the config's `attention_bias` unless it is set.
  std::optional<Bias> qkv_bias;
  std::optional<Bias> output_bias;
  bool qk_norm = false;
};

/// A layer's `self_attn`: project_qkv(), RopeAttention and o_proj.
Sublayer self_attention(Decoder& d, RopeAttentionOptions options = {}, const ProjectionOptions& projections = {});

}  // namespace pintpot
