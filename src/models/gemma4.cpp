// Gemma 4. Its full-attention layers have wider heads, its last layers may share keys and values with earlier ones, its
// small sizes have per-layer embeddings, and one size has experts beside each MLP.
#include <cmath>
#include <numbers>

#include "models/layers/attention.h"
#include "models/layers/mlp.h"
#include "models/settings.h"

namespace pintpot {
namespace {

/// The start of a JSON object, which each variant completes.
constexpr std::string_view kGemma4Defaults = R"({
    "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
    "rope_parameters": {
      "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}},)";

/// The published configs have keys for the heads of full attention. Later ones list the heads for each layer, and the
/// last layer always has full attention.
AttentionHeads read_global_heads(const Decoder& d) {
  const auto by_layer = d.config.find<Config>("per_layer_config");
  const Config place = by_layer ? by_layer->get(std::to_string(d.layer_count - 1), Config()) : d.config;
  const char* dim_key = by_layer ? "head_dim" : "global_head_dim";
  const char* kv_key = by_layer ? "num_key_value_heads" : "num_global_key_value_heads";
  AttentionHeads heads = d.heads;
  heads.dim = check_head_dim(place, dim_key, place.count(dim_key, by_layer ? heads.dim : 512));
  if (by_layer || d.config.is_set("attention_k_eq_v")) heads.kv_count = place.count(kv_key, heads.kv_count);
  if (heads.count % heads.kv_count != 0) throw place.error(kv_key, "must divide num_attention_heads");
  return heads;
}

/// Returns the per-layer embeddings of all layers, concatenated.
Value per_layer_inputs(const Decoder& d, Value embedded, size_t width) {
  const size_t rows = d.config.count("vocab_size_per_layer_input", 262144);
  if (rows < d.vocabulary.size) throw d.config.error("vocab_size_per_layer_input", "must cover the vocabulary");
  const Scope table = d.model / "embed_tokens_per_layer";
  const Value own = embed(table, table, rows, d.layer_count * width);
  Value projected = linear(embedded, d.model / "per_layer_model_projection", own.width);
  projected = d.norm(scaled(projected, 1 / std::sqrt(d.hidden_size)), d.model / "per_layer_projection_norm", width);
  return scaled(projected + scaled(own, std::sqrt(width)), 1 / std::numbers::sqrt2);
}

/// The attention of all layers of one type.
struct Gemma4Attention {
  AttentionHeads heads;
  Rope rope;
  size_t window = SIZE_MAX;
  bool values_are_keys = false;
  /// Holds the keys and values of the latest layer that computed its own.
  std::optional<Qkv> latest;

  Value operator()(const Decoder& d, const Scope& module, Value x, bool shares_kv) {
    const auto project = [&](const char* name, size_t count) {
      return linear(x, module / name, count * heads.dim, d.attention_bias);
    };
    if (shares_kv) {
      if (!latest) throw d.config.error("num_kv_shared_layers", "leaves a layer with none to share with");
      for (const char* unused : {"k_proj", "v_proj", "k_norm"}) module.builder->ignore(module / unused);
    } else {
      const Value k = project("k_proj", heads.kv_count);
      const Value v = values_are_keys ? k : project("v_proj", heads.kv_count);
      latest = Qkv{.keys = rope.rotate_keys(d.norm(k, module / "k_norm", heads.dim)),
                   .values = normalize_to_unit(v, heads.dim, d.norm.epsilon)};
    }
    latest->queries = rope.rotate_queries(d.norm(project("q_proj", heads.count), module / "q_norm", heads.dim));
    const Value h = attend(d, *latest, {.head_dim = heads.dim, .window = window, .scale = 1});
    return linear(h, module / "o_proj", d.hidden_size, d.attention_bias);
  }
};

/// Adds the experts' output to the `dense` MLP's. `x` is the residual stream before any norm.
Value add_experts(const Decoder& d, const Scope& layer, Value dense, Value x) {
  // Configs from before transformers 5.5 have the first name.
  const char* width_key = d.config.is_set("expert_intermediate_size") && !d.config.is_set("moe_intermediate_size")
                              ? "expert_intermediate_size"
                              : "moe_intermediate_size";
  const ExpertSet experts = read_experts(d, width_key, "top_k_experts");
  const Scope router = layer / "router";
  Value h = scale_columns(normalize_to_unit(x, x.width, d.norm.epsilon), router / "scale");
  const Value logits = linear(scaled(h, 1 / std::sqrt(d.hidden_size)), router / "proj", experts.count);
  const Value weights = scale_columns(route(logits, experts.chosen, true), router / "per_expert_scale");
  h = mix_experts(d.norm(x, layer / "pre_feedforward_layernorm_2"), weights, layer / "experts", experts);
  const Value routed = d.norm(h, layer / "post_feedforward_layernorm_2");
  return routed + d.norm(dense, layer / "post_feedforward_layernorm_1");
}

ModelFacts gemma4_stack(const Config& config, const Scope& root, std::string_view own_defaults) {
  Decoder d(config, root, std::format("{}{}}}", kGemma4Defaults, own_defaults));
  const Config& c = d.config;
  if (c.get<std::string>("use_bidirectional_attention", "") == "all") {
    throw c.error("use_bidirectional_attention", "is not supported");
  }
  const SlidingWindow window = read_window(d, 6);
  const AttentionHeads global = read_global_heads(d);
  Gemma4Attention sliding{d.heads, Rope(d, d.heads.dim, {"sliding_attention"}), window.size};
  Gemma4Attention full{global, Rope(d, global.dim, {"full_attention"}), SIZE_MAX, c.is_set("attention_k_eq_v")};
  const size_t shared_layers = c.is_set("num_kv_shared_layers") ? c.count("num_kv_shared_layers") : 0;
  const size_t input_width = c.is_set("hidden_size_per_layer_input") ? c.count("hidden_size_per_layer_input") : 0;

  Value x = scaled(d.embed(), std::sqrt(d.hidden_size));
  const Value inputs = input_width > 0 ? per_layer_inputs(d, x, input_width) : x;
  for (const DecoderLayer& layer : d.layers()) {
    Gemma4Attention& attention = layer.index + 1 < d.layer_count && window.slides(d, layer) ? sliding : full;
    const bool shares_kv = layer.index + shared_layers >= d.layer_count;
    Value h = attention(d, layer / "self_attn", d.norm(x, layer / "input_layernorm"), shares_kv);
    x = x + d.norm(h, layer / "post_attention_layernorm");

    const size_t mlp_width = c.count("intermediate_size") * (shares_kv && c.is_set("use_double_wide_mlp") ? 2 : 1);
    h = gated_mlp(d.norm(x, layer / "pre_feedforward_layernorm"), layer / "mlp", mlp_width, d.activation);
    if (c.is_set("enable_moe_block")) h = add_experts(d, layer, h, x);
    x = x + d.norm(h, layer / "post_feedforward_layernorm");

    if (input_width > 0) {
      const Value gate = linear(x, layer / "per_layer_input_gate", input_width);
      h = activate(d.activation, gate, columns(inputs, layer.index * input_width, input_width));
      x = x + d.norm(linear(h, layer / "per_layer_projection", d.hidden_size), layer / "post_per_layer_input_norm");
    }
    x = scaled(x, layer / "layer_scalar");
  }
  return d.finish(x, 1, read_soft_cap(c, "final_logit_softcapping"));
}

ModelFacts gemma4(const Config& config, const Scope& root) {
  return gemma4_stack(
      config, root, R"("max_position_embeddings": 131072, "sliding_window": 512, "hidden_size_per_layer_input": 256)");
}

ModelFacts gemma4_unified(const Config& config, const Scope& root) {
  return gemma4_stack(config, root, R"("max_position_embeddings": 262144, "sliding_window": 1024)");
}

}  // namespace

Families gemma4_families() {
  // The model fails without BOS, which its first tokenizer files left out.
  const TokenizerFacts tokenizer{.required_bos = "<bos>"};
  const ChatFacts chat{.reasoning = {{"<|channel>thought", "<channel|>"}},
                       .calls = {{"<|tool_call>", "<tool_call|>"}},
                       .inner_tokens = {"<|channel>", "<|\"|>"}};
  return {{.model_types = {"gemma4", "gemma4_text"}, .build = gemma4, .tokenizer = tokenizer, .chat = chat},
          {.model_types = {"gemma4_unified", "gemma4_unified_text"}, .build = gemma4_unified, .tokenizer = tokenizer}};
}

}  // namespace pintpot
