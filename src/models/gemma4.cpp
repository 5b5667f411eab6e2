// Gemma 4. Its layers that see everything have wider heads, its last layers may borrow keys and values from earlier
// ones, its small sizes give each layer an embedding of its own, and one size has experts beside each MLP.
#include <cmath>
#include <map>
#include <numbers>

#include "models/gemma.h"
#include "models/mixture.h"
#include "models/settings.h"

namespace pintpot {
namespace {

/// The start of an object, which each variant completes.
constexpr std::string_view kDefaults = R"({
    "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
    "rope_parameters": {
      "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}},)";

/// Published files have keys for the heads of full attention. Later ones repeat them for each layer, and the last
/// layer is always one of those.
void read_full_attention(Decoder& d) {
  const auto by_layer = d.config.find<Config>("per_layer_config");
  const Config place = by_layer ? by_layer->get(std::to_string(d.layers - 1), Config()) : d.config;
  const char* width_key = by_layer ? "head_dim" : "global_head_dim";
  const char* heads_key = by_layer ? "num_key_value_heads" : "num_global_key_value_heads";
  d.full.head_dim = check_head_dim(place, width_key, place.count(width_key, by_layer ? d.full.head_dim : 512));
  if (by_layer || d.config.is_set("attention_k_eq_v")) d.full.kv_heads = place.count(heads_key, d.full.kv_heads);
  if (d.heads % d.full.kv_heads != 0) throw place.error(heads_key, "must divide num_attention_heads");
}

/// All layers' own inputs, side by side.
Value per_layer_inputs(const Decoder& d, Value embedded, size_t width) {
  if (d.config.count("vocab_size_per_layer_input", 262144) < d.vocabulary.size) {
    throw d.config.error("vocab_size_per_layer_input", "must cover the vocabulary");
  }
  const Scope table = d.model / "embed_tokens_per_layer";
  const Value own = embed(table, table, d.config.count("vocab_size_per_layer_input", 262144), d.layers * width);
  Value projected = linear(embedded, d.model / "per_layer_model_projection", own.width);
  projected = d.norm(scaled(projected, 1 / std::sqrt(d.hidden_size)), d.model / "per_layer_projection_norm", width);
  return scaled(projected + scaled(own, std::sqrt(width)), 1 / std::numbers::sqrt2);
}

/// The rotated keys and the values of the latest layer of each kind that has its own.
using Lenders = std::map<const AttentionKind*, Projections>;

Value attention(Decoder& d, size_t index, Value x, bool borrows, Lenders& lenders) {
  const Scope module = d.layer(index) / "self_attn";
  const AttentionKind& kind = d.kind_of(index);
  const auto project = [&](const char* name, size_t heads) {
    return linear(x, module / name, heads * kind.head_dim, d.projection_bias);
  };
  const auto turn = [&](Value y, const char* norm) { return d.rotate(index, d.norm(y, module / norm, kind.head_dim)); };
  if (borrows) {
    if (!lenders.contains(&kind))
      throw d.config.error("num_kv_shared_layers", "leaves a layer with none to share with");
    for (const char* unused : {"k_proj", "v_proj", "k_norm"}) module.builder->ignore(module / unused);
  } else {
    const Value k = project("k_proj", kind.kv_heads);
    const Value v = &kind == &d.full && d.config.is_set("attention_k_eq_v") ? k : project("v_proj", kind.kv_heads);
    lenders[&kind] = {.keys = turn(k, "k_norm"), .values = normalize_to_unit(v, kind.head_dim, d.epsilon)};
  }
  Projections inputs = lenders[&kind];
  inputs.queries = turn(project("q_proj", d.heads), "q_norm");
  return linear(d.attend_with_rope(index, inputs), module / "o_proj", d.hidden_size, d.output_bias);
}

Value add_experts(const Decoder& d, const Scope& layer, Value dense, Value x) {
  // Configs from before transformers 5.5 have the second name.
  const char* width_key = d.config.is_set("expert_intermediate_size") && !d.config.is_set("moe_intermediate_size")
                              ? "expert_intermediate_size"
                              : "moe_intermediate_size";
  const ExpertSet experts = read_experts(d, width_key, "top_k_experts");
  const Scope router = layer / "router";
  const Value h = scale_columns(normalize_to_unit(x, x.width, d.epsilon), router / "scale");
  const Value logits = linear(scaled(h, 1 / std::sqrt(d.hidden_size)), router / "proj", experts.count);
  const Value shares = scale_columns(route(logits, experts.chosen, true), router / "per_expert_scale");
  const Value mixed = mix_experts(d.norm(x, layer / "pre_feedforward_layernorm_2"), shares, layer / "experts", experts);
  const Value routed = d.norm(mixed, layer / "post_feedforward_layernorm_2");
  return routed + d.norm(dense, layer / "post_feedforward_layernorm_1");
}

ModelFacts stack_gemma4(const Config& config, const Scope& root, std::string_view own_defaults) {
  Decoder d(config, root, std::format("{}{}}}", kDefaults, own_defaults));
  const Config& c = d.config;
  if (c.get<std::string>("use_bidirectional_attention", "") == "all") {
    throw c.error("use_bidirectional_attention", "is not supported");
  }
  d.score_scale = 1;
  d.full.rope = {.layer_type = "full_attention"};
  d.sliding.rope = {.layer_type = "sliding_attention"};
  read_full_attention(d);
  const size_t shared = c.is_set("num_kv_shared_layers") ? c.count("num_kv_shared_layers") : 0;
  const size_t input_width = c.is_set("hidden_size_per_layer_input") ? c.count("hidden_size_per_layer_input") : 0;

  Value x = begin_gemma(d, 6);
  d.slides = [&d, usually = d.slides](size_t index) { return usually(index) && index + 1 < d.layers; };
  if (!d.layer_types.empty()) d.layer_types.back() = "full_attention";
  const Value inputs = input_width > 0 ? per_layer_inputs(d, x, input_width) : x;
  Lenders lenders;
  for (size_t i = 0; i < d.layers; ++i) {
    const Scope layer = d.layer(i);
    const bool borrows = i + shared >= d.layers;
    const size_t mlp_width = c.count("intermediate_size") * (borrows && c.is_set("use_double_wide_mlp") ? 2 : 1);
    x = gemma_layer(
        d, layer, x, mlp_width, [&](Value h) { return attention(d, i, h, borrows, lenders); },
        [&](Value h, Value stream) { return c.is_set("enable_moe_block") ? add_experts(d, layer, h, stream) : h; });
    if (input_width > 0) {
      const Value gate = linear(x, layer / "per_layer_input_gate", input_width);
      const Value h = activate(d.activation, gate, columns(inputs, i * input_width, input_width));
      x = x + d.norm(linear(h, layer / "per_layer_projection", d.hidden_size), layer / "post_per_layer_input_norm");
    }
    x = scaled(x, layer / "layer_scalar");
  }
  return d.finish(x);
}

}  // namespace

ModelFacts gemma4(const Config& config, const Scope& root) {
  return stack_gemma4(
      config, root, R"("max_position_embeddings": 131072, "sliding_window": 512, "hidden_size_per_layer_input": 256)");
}

ModelFacts gemma4_unified(const Config& config, const Scope& root) {
  return stack_gemma4(config, root, R"("max_position_embeddings": 262144, "sliding_window": 1024)");
}

}  // namespace pintpot
