// OLMo 2, which normalizes each sublayer's output instead of its input; and Olmo 3, which adds sliding windows.
#include "models/layers/attention.h"
#include "models/layers/mlp.h"

namespace pintpot {
namespace {

ModelFacts post_norm_stack(Decoder& d, RopeAttentionOptions options) {
  RopeAttention attention(d, std::move(options));
  const Sublayer mlp = gated_mlp(d);
  Value x = d.embed();
  for (const DecoderLayer& layer : d.layers()) {
    const Scope module = layer / "self_attn";
    const auto [q, k, v] = project_qkv(d, module, x, d.attention_bias);
    // These norms span all the heads.
    const Value h = attention(layer, {d.norm(q, module / "q_norm"), d.norm(k, module / "k_norm"), v});
    x = x + d.norm(linear(h, module / "o_proj", d.hidden_size, d.attention_bias), layer / "post_attention_layernorm");
    x = x + d.norm(mlp(layer, x), layer / "post_feedforward_layernorm");
  }
  return d.finish(x);
}

ModelFacts olmo2(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
      "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-5})");
  return post_norm_stack(d, {});
}

ModelFacts olmo3(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 50304, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
      "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
      "sliding_window": 4096})");
  return post_norm_stack(d, {.window = read_window(d, 4),
                             .rope = {.layer_type = "full_attention"},
                             .sliding_rope = RopeOptions{.layer_type = "sliding_attention", .is_scaled = false}});
}

}  // namespace

Families olmo_families() {
  const CallFormat calls{.signs = {{"function_calls"}},
                         .place = CallFormat::Place::kPythonLines,
                         .key = "function_calls",
                         .result_role = "environment"};
  return {{.model_types = {"olmo2"}, .build = olmo2, .tokenizer = {.ignores_named_class = true}},
          {.model_types = {"olmo3"},
           .build = olmo3,
           .tokenizer = {.ignores_named_class = true},
           .chat = {.calls = {{"<function_calls>", "</function_calls>"}}, .call_formats = {calls}},
           .older_spellings = {.sliding_theta = "rope_theta"}}};
}

}  // namespace pintpot
