// Gemma; Gemma 2, which caps its scores; and Gemma 3, which normalizes heads instead and has a rope for each kind of
// layer.
#include "models/gemma.h"

#include <cmath>

namespace pintpot {
namespace {

float read_cap(const Config& config, std::string_view key) { return config.is_set(key) ? config.positive(key) : 0; }

void refuse_bidirectional(const Config& config) {
  constexpr const char* kKey = "use_bidirectional_attention";
  if (config.is_set(kKey)) throw config.error(kKey, "is not supported");
}

ModelFacts stack_gemma(Decoder& d, size_t period) {
  refuse_bidirectional(d.config);
  d.norm_offset = 1;
  d.score_scale = 1 / std::sqrt(d.config.positive("query_pre_attn_scalar", 256));
  Value x = begin_gemma(d, period);
  for (size_t i = 0; i < d.layers; ++i) {
    x = gemma_layer(d, d.layer(i), x, d.config.count("intermediate_size"),
                    [&](Value h) { return d.self_attention(d.layer(i) / "self_attn", i, h); });
  }
  return d.finish(x);
}

}  // namespace

Value begin_gemma(Decoder& decoder, size_t period) {
  decoder.logit_cap = read_cap(decoder.config, "final_logit_softcapping");
  decoder.slides = [period](size_t index) { return (index + 1) % period != 0; };
  decoder.embedding_scale = std::sqrt(decoder.hidden_size);
  return decoder.embed();
}

Value gemma_layer(const Decoder& decoder, const Scope& layer, Value x, size_t mlp_width,
                  FunctionRef<Value(Value)> attention, const std::function<Value(Value, Value)>& add_experts) {
  x = x + decoder.norm(attention(decoder.norm(x, layer / "input_layernorm")), layer / "post_attention_layernorm");
  const Value h = decoder.mlp(layer / "mlp", decoder.norm(x, layer / "pre_feedforward_layernorm"), mlp_width);
  return x + decoder.norm(add_experts ? add_experts(h, x) : h, layer / "post_feedforward_layernorm");
}

ModelFacts gemma(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 256000, "hidden_size": 3072, "intermediate_size": 24576, "num_hidden_layers": 28,
      "num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 256, "max_position_embeddings": 8192,
      "hidden_act": "gelu_pytorch_tanh", "tie_word_embeddings": true})");
  refuse_bidirectional(d.config);
  // The published configs say gelu, and mean its approximation.
  if (d.activation == Activation::kGelu) d.activation = Activation::kTanhGelu;
  d.norm_offset = 1;
  d.embedding_scale = std::sqrt(d.hidden_size);
  return d.stack();
}

ModelFacts gemma2(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 8192,
      "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "sliding_window": 4096,
      "attn_logit_softcapping": 50, "final_logit_softcapping": 30})");
  d.score_cap = read_cap(d.config, "attn_logit_softcapping");
  return stack_gemma(d, 2);
}

ModelFacts gemma3(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
      "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "sliding_window": 4096,
      "rope_theta": 1e6})");
  d.normalizes_heads = true;
  d.full.rope = {.layer_type = "full_attention"};
  d.sliding.rope = {.layer_type = "sliding_attention", .theta = "rope_local_base_freq", .is_scaled = false};
  return stack_gemma(d, d.config.count("sliding_window_pattern", 6));
}

}  // namespace pintpot
