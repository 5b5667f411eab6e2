#pragma once

#include <functional>

#include "models/family.h"
#include "models/rope.h"

// The parts that decoder-only families share.
namespace pintpot {

/// Which stored matrix serves the embedding, and which the head. The tie flag can be stale, so a matrix that is stored
/// always serves its own use.
struct Vocabulary {
  size_t size;
  Scope table;
  Scope head;
  bool tied;

  Value embed(size_t width) const;
  Value logits(Value x) const;
};

struct Projections {
  Value queries;
  Value keys;
  Value values;
};

/// The parts of a matmul that stacks all three.
Projections split_projections(Value stacked, size_t query_width);

/// activation(gate) * up, from a matmul that stacks the two.
Value activate_halves(Activation activation, Value gate_and_up);

/// The attention of the layers that see everything, or of those that see a window.
struct AttentionKind {
  size_t head_dim;
  size_t kv_heads;
  size_t window = SIZE_MAX;
  RopeKeys rope;
  /// Made when the first such layer needs them.
  std::optional<Value> angles;
  std::optional<Value> query_angles;
};

/// A decoder that has Llama's config keys and tensor names, alone or as the text side of a multimodal checkpoint.
/// A family sets the fields in which it differs. Then it calls stack(), or writes its own layers with the other words.
struct Decoder {
  /// What a layer adds to the residual stream, given the stream after its norm.
  using Branch = std::function<Value(const Scope& layer, size_t index, Value x)>;

  /// `defaults` is a JSON object that says what the family's absent keys mean.
  Decoder(const Config& whole, const Scope& root, std::string_view defaults);

  /// The whole model, in layers of norm, mixer, norm and MLP. An empty branch is self_attention() or mlp().
  ModelFacts stack(const Branch& mixer = {}, const Branch& feed_forward = {});

  Value embed() const { return scaled(vocabulary.embed(hidden_size), embedding_scale); }
  Scope layer(size_t index) const { return model / "layers" / index; }
  /// An RMS norm of each row, or of each head.
  Value norm(Value x, const Scope& module) const { return norm(x, module, x.width); }
  Value norm(Value x, const Scope& module, size_t width) const;

  /// Goes by `layer_types`, or where that is absent by `slides`.
  AttentionKind& kind_of(size_t index);
  /// q_proj, k_proj and v_proj, with q_norm and k_norm if the family has them.
  Projections project(const Scope& module, size_t index, Value x);
  Value rotate(size_t index, Value heads_of_rows, bool of_queries = false);
  /// Rotates the queries and keys first.
  Value attend(size_t index, const Projections& inputs, std::optional<Value> sinks = std::nullopt);
  Value attend_with_rope(size_t index, const Projections& inputs, std::optional<Value> sinks = std::nullopt);
  /// From project() to o_proj.
  Value self_attention(const Scope& module, size_t index, Value x);
  /// gate_proj, up_proj and down_proj.
  Value mlp(const Scope& module, Value x, size_t width) const;
  /// gate_up_proj and down_proj.
  Value fused_mlp(const Scope& module, Value x) const;

  /// The last norm, the head and its soft cap.
  ModelFacts finish(Value x) const;

  /// The text model's, with the defaults filled in.
  Config config;
  Scope model;
  Vocabulary vocabulary;
  size_t hidden_size;
  size_t layers;
  size_t heads;
  float epsilon;
  Activation activation;
  /// Its context narrows to what the ropes serve, as they are read.
  ModelFacts facts;
  std::vector<std::string> layer_types;

  AttentionKind full;
  /// Its window is `sliding_window`, for a family whose defaults have that key.
  AttentionKind sliding;
  std::function<bool(size_t index)> slides = [](size_t) { return true; };

  /// 1 where a norm multiplies by 1 + its weight.
  float norm_offset = 0;
  bool normalizes_heads = false;
  bool rotates_adjacent_pairs = false;
  op::Sinusoids::Growth query_growth;
  /// The first two are `attention_bias` at first.
  Bias projection_bias;
  Bias output_bias;
  Bias mlp_bias = Bias::kNo;
  std::optional<float> score_scale;
  float embedding_scale = 1;
  /// Of what stack() adds to the residual stream.
  float branch_scale = 1;
  float logit_scale = 1;
  /// 0 for none.
  float score_cap = 0;
  float logit_cap = 0;
};

}  // namespace pintpot
