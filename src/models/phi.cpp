// Phi-1 to Phi-2, where one norm feeds attention and the MLP side by side; and Phi-3, which is Llama with its
// projections fused.
#include "models/decoder.h"
#include "models/settings.h"

namespace pintpot {

ModelFacts phi(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 51200, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24,
      "num_attention_heads": 32, "max_position_embeddings": 2048, "hidden_act": "gelu_new",
      "partial_rotary_factor": 0.5})");
  if (config.is_set("qk_layernorm")) throw config.error("qk_layernorm", "is not supported");
  d.full.rope.may_be_partial = d.sliding.rope.may_be_partial = true;
  d.projection_bias = Bias::kYes;
  const float epsilon = config.get("layer_norm_eps", 1e-5);
  const float residual_dropout = read_dropout(config, "resid_pdrop", 0);

  Value x = dropout(d.embed(), read_dropout(config, "embd_pdrop", 0));
  for (size_t i = 0; i < d.layers; ++i) {
    const Scope layer = d.layer(i);
    const Value h = layer_norm(x, layer / "input_layernorm", epsilon);
    const Value mixed = d.attend(i, d.project(layer / "self_attn", i, h));
    x = x + dropout(linear(mixed, layer / "self_attn.dense", d.hidden_size, Bias::kYes), residual_dropout);
    const Value inner = linear(h, layer / "mlp.fc1", d.config.count("intermediate_size"), Bias::kYes);
    x = x +
        dropout(linear(activate(d.activation, inner), layer / "mlp.fc2", d.hidden_size, Bias::kYes), residual_dropout);
  }
  output(kLogits,
         add_bias(d.vocabulary.logits(layer_norm(x, d.model / "final_layernorm", epsilon)), d.vocabulary.head));
  return d.facts;
}

ModelFacts phi3(const Config& config, const Scope& root) {
  // Only generation_config.json names the end of a turn, and merged or resaved copies often lack it.
  Decoder d(config, root, R"({
      "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
      "num_attention_heads": 32, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
      "rms_norm_eps": 1e-5, "sliding_window": null, "ending_tokens": ["<|end|>"]})");
  d.full.rope.may_be_partial = d.sliding.rope.may_be_partial = true;
  const size_t query_width = d.heads * d.full.head_dim;
  const size_t stacked_width = query_width + 2 * d.full.kv_heads * d.full.head_dim;
  const float residual_dropout = read_dropout(config, "resid_pdrop", 0);
  return d.stack(
      [&](const Scope& layer, size_t i, Value x) {
        const Value stacked = linear(x, layer / "self_attn.qkv_proj", stacked_width);
        const Value mixed = d.attend(i, split_projections(stacked, query_width));
        return dropout(linear(mixed, layer / "self_attn.o_proj", x.width), residual_dropout);
      },
      [&](const Scope& layer, size_t, Value x) { return dropout(d.fused_mlp(layer / "mlp", x), residual_dropout); });
}

}  // namespace pintpot
