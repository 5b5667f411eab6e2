#include "models/decoder.h"

#include <algorithm>

#include "models/settings.h"

namespace pintpot {
namespace {

Scope find_text_model(const Scope& root) {
  if (root.has("layers.0.input_layernorm.weight")) return root;
  for (const char* name : {"model.language_model", "language_model.model", "language_model"}) {
    if ((root / name).has("layers.0.input_layernorm.weight")) return root / name;
  }
  return root / "model";
}

void ignore_other_senses(const Scope& root) {
  for (const char* name : {"visual", "vision_tower", "vision_embed_tokens", "vision_embedder", "embed_vision",
                           "multi_modal_projector", "audio_tower", "embed_audio"}) {
    root.builder->ignore(root / name);
    root.builder->ignore(root / "model" / name);
  }
}

}  // namespace

Value Vocabulary::embed(size_t width) const {
  return pintpot::embed(table, tied && !table.has("weight") && head.has("weight") ? head : table, size, width);
}

Value Vocabulary::logits(Value x) const {
  return tied_linear(x, head, tied && !head.has("weight") ? table : head, size);
}

Projections split_projections(Value stacked, size_t query_width) {
  const size_t width = (stacked.width - query_width) / 2;
  return {columns(stacked, 0, query_width), columns(stacked, query_width, width),
          columns(stacked, query_width + width, width)};
}

Value activate_halves(Activation activation, Value gate_and_up) {
  const size_t width = gate_and_up.width / 2;
  const Value gate = columns(gate_and_up, 0, width);
  return activate(activation, gate, columns(gate_and_up, width, width));
}

Decoder::Decoder(const Config& whole, const Scope& root, std::string_view defaults)
    : config(with_defaults(text_config(whole), defaults)),
      model(find_text_model(root)),
      vocabulary{config.count("vocab_size"), model / "embed_tokens",
                 root / (model.name == "language_model.model" ? "language_model.lm_head" : "lm_head"),
                 config.get("tie_word_embeddings", false)},
      hidden_size(config.count("hidden_size")),
      layers(config.count("num_hidden_layers")),
      heads(config.count("num_attention_heads")),
      epsilon(config.get("rms_norm_eps", 1e-6)),
      facts{vocabulary.size, config.count("max_position_embeddings"), SIZE_MAX},
      layer_types(config.get<std::vector<std::string>>("layer_types", {})),
      full{check_head_dim(config, "head_dim", config.count("head_dim", hidden_size / heads)),
           config.count("num_key_value_heads", heads)},
      sliding(full),
      projection_bias{config.get("attention_bias", false)},
      output_bias(projection_bias) {
  const Config own_keys = with_defaults({}, defaults);
  const char* activation_key = own_keys.has("hidden_activation") ? "hidden_activation" : "hidden_act";
  activation = read_activation(config, activation_key,
                               config.get(activation_key, own_keys.get<std::string>(activation_key, "silu")));
  if (own_keys.has("sliding_window")) sliding.window = config.count("sliding_window", SIZE_MAX);
  if (heads % full.kv_heads != 0) throw config.error("num_key_value_heads", "must divide num_attention_heads");
  if (!layer_types.empty() && layer_types.size() != layers) throw config.error("layer_types", "must name every layer");
  if (!config.get("is_causal", true)) throw config.error("is_causal", "is not supported");
  if (config.is_set("dual_chunk_attention_config")) {
    // Qwen's models for a million tokens attend in the usual way only within their first chunk.
    const auto chunks = config.get<Config>("dual_chunk_attention_config");
    const size_t size = chunks.count("chunk_size");
    facts.longest_context = size - std::min(chunks.count("local_size"), size - 1);
    facts.context = std::min(facts.context, facts.longest_context);
  }
  root.builder->ignore("rotary_emb.inv_freq");
  if (whole.has("text_config") || whole.has("vision_config") || whole.has("img_processor")) ignore_other_senses(root);
}

ModelFacts Decoder::stack(const Branch& mixer, const Branch& feed_forward) {
  Value x = embed();
  for (size_t i = 0; i < layers; ++i) {
    const Scope scope = layer(i);
    Value h = norm(x, scope / "input_layernorm");
    x = x + scaled(mixer ? mixer(scope, i, h) : self_attention(scope / "self_attn", i, h), branch_scale);
    h = norm(x, scope / "post_attention_layernorm");
    h = feed_forward ? feed_forward(scope, i, h) : mlp(scope / "mlp", h, config.count("intermediate_size"));
    x = x + scaled(h, branch_scale);
  }
  return finish(x);
}

Value Decoder::norm(Value x, const Scope& module, size_t width) const {
  return normalize(x, module, {.width = width, .epsilon = epsilon, .offset = norm_offset});
}

AttentionKind& Decoder::kind_of(size_t index) {
  if (layer_types.empty()) return slides(index) ? sliding : full;
  if (layer_types[index] == "full_attention") return full;
  if (layer_types[index] == "sliding_attention") return sliding;
  throw config.error("layer_types", "may only hold full_attention and sliding_attention here");
}

Projections Decoder::project(const Scope& module, size_t index, Value x) {
  const AttentionKind& kind = kind_of(index);
  const auto heads_of = [&](const char* name, size_t count, const char* norm_name) {
    const Value y = linear(x, module / name, count * kind.head_dim, projection_bias);
    return normalizes_heads && norm_name != nullptr ? norm(y, module / norm_name, kind.head_dim) : y;
  };
  return {heads_of("q_proj", heads, "q_norm"), heads_of("k_proj", kind.kv_heads, "k_norm"),
          heads_of("v_proj", kind.kv_heads, nullptr)};
}

Value Decoder::rotate(size_t index, Value heads_of_rows, bool of_queries) {
  AttentionKind& kind = kind_of(index);
  if (!kind.angles) {
    Rope rope = read_rope(config, kind.rope, kind.head_dim, config.count("max_position_embeddings"));
    kind.angles = sinusoids(model, rope.angles);
    rope.angles.growth = query_growth;
    kind.query_angles = query_growth.rate == 0 ? *kind.angles : sinusoids(model, rope.angles);
    facts.context = std::min(facts.context, rope.context);
    facts.longest_context = std::min(facts.longest_context, rope.reach);
  }
  return pintpot::rotate(heads_of_rows, of_queries ? *kind.query_angles : *kind.angles,
                         {kind.head_dim, rotates_adjacent_pairs});
}

Value Decoder::attend(size_t index, const Projections& inputs, std::optional<Value> sinks) {
  return attend_with_rope(index, {rotate(index, inputs.queries, true), rotate(index, inputs.keys), inputs.values},
                          sinks);
}

Value Decoder::attend_with_rope(size_t index, const Projections& inputs, std::optional<Value> sinks) {
  const AttentionKind& kind = kind_of(index);
  const Value mixed = pintpot::attend(
      inputs.queries, inputs.keys, inputs.values,
      {.head_dim = kind.head_dim, .window = kind.window, .scale = score_scale, .soft_cap = score_cap, .sinks = sinks});
  return dropout(mixed, read_dropout(config, "attention_dropout", 0));
}

Value Decoder::self_attention(const Scope& module, size_t index, Value x) {
  return linear(attend(index, project(module, index, x)), module / "o_proj", hidden_size, output_bias);
}

Value Decoder::mlp(const Scope& module, Value x, size_t width) const {
  const Value gate = linear(x, module / "gate_proj", width, mlp_bias);
  const Value up = linear(x, module / "up_proj", width, mlp_bias);
  return linear(activate(activation, gate, up), module / "down_proj", hidden_size, mlp_bias);
}

Value Decoder::fused_mlp(const Scope& module, Value x) const {
  const Value gate_and_up = linear(x, module / "gate_up_proj", 2 * config.count("intermediate_size"));
  return linear(activate_halves(activation, gate_and_up), module / "down_proj", hidden_size);
}

ModelFacts Decoder::finish(Value x) const {
  // The scale comes before the head, so that its logits need not be held.
  output(kLogits, soft_capped(vocabulary.logits(scaled(norm(x, model / "norm"), logit_scale)), logit_cap));
  ModelFacts whole = facts;
  whole.settings = config;
  return whole;
}

}  // namespace pintpot
