#include "models/layers/decoder.h"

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

void ignore_other_modalities(const Scope& root) {
  for (const char* name : {"visual", "vision_tower", "vision_embed_tokens", "vision_embedder", "embed_vision",
                           "multi_modal_projector", "audio_tower", "embed_audio"}) {
    root.builder->ignore(root / name);
    root.builder->ignore(root / "model" / name);
  }
}

AttentionHeads read_heads(const Config& config) {
  const size_t count = config.count("num_attention_heads");
  const size_t dim = check_head_dim(config, "head_dim", config.count("head_dim", config.count("hidden_size") / count));
  const size_t kv_count = config.count("num_key_value_heads", count);
  if (count % kv_count != 0) throw config.error("num_key_value_heads", "must divide num_attention_heads");
  return {count, kv_count, dim};
}

/// The family's defaults show which of the two keys it reads, and what a null means.
Activation read_hidden_activation(const Config& config, const Config& defaults) {
  const char* key = defaults.has("hidden_activation") ? "hidden_activation" : "hidden_act";
  return read_activation(config, key, config.get(key, defaults.get<std::string>(key, "silu")));
}

}  // namespace

Decoder::Decoder(const Config& whole, const Scope& root, std::string_view defaults, float norm_offset)
    : config(with_defaults(text_config(whole), defaults)),
      model(find_text_model(root)),
      vocabulary{config.count("vocab_size"), model / "embed_tokens",
                 root / (model.name == "language_model.model" ? "language_model.lm_head" : "lm_head"),
                 config.get("tie_word_embeddings", false)},
      hidden_size(config.count("hidden_size")),
      layer_count(config.count("num_hidden_layers")),
      heads(read_heads(config)),
      attention_bias{config.get("attention_bias", false)},
      norm{static_cast<float>(config.get("rms_norm_eps", 1e-6)), norm_offset},
      activation(read_hidden_activation(config, with_defaults({}, defaults))),
      layer_types(config.get<std::vector<std::string>>("layer_types", {})),
      facts_{.vocabulary = vocabulary.size,
             .context = config.count("max_position_embeddings"),
             .longest_context = SIZE_MAX,
             .settings = config} {
  if (!layer_types.empty() && layer_types.size() != layer_count) {
    throw config.error("layer_types", "must name every layer");
  }
  if (!config.get("is_causal", true)) throw config.error("is_causal", "is not supported");
  if (config.is_set("dual_chunk_attention_config")) {
    // Dual chunk attention equals ordinary attention only within the first chunk.
    const auto chunks = config.get<Config>("dual_chunk_attention_config");
    const size_t size = chunks.count("chunk_size");
    const size_t first_chunk = size - std::min(chunks.count("local_size"), size - 1);
    limit_context(first_chunk, first_chunk);
  }
  root.builder->ignore("rotary_emb.inv_freq");
  if (whole.has("text_config") || whole.has("vision_config") || whole.has("img_processor")) {
    ignore_other_modalities(root);
  }
}

ModelFacts Decoder::stack(const Sublayer& attention, const Sublayer& mlp) const {
  return finish(pre_norm_layers(embed(), attention, mlp));
}

Value Decoder::pre_norm_layers(Value x, const Sublayer& attention, const Sublayer& mlp) const {
  for (const DecoderLayer& layer : layers()) {
    x = x + attention(layer, norm(x, layer / "input_layernorm"));
    x = x + mlp(layer, norm(x, layer / "post_attention_layernorm"));
  }
  return x;
}

ModelFacts Decoder::finish(Value x, float logit_scale, float logit_cap) const {
  // Scaling the head's input instead of its output lets scoring avoid holding the logits.
  output(kLogits, soft_capped(vocabulary.logits(scaled(norm(x, model / "norm"), logit_scale)), logit_cap));
  return facts_;
}

void Decoder::limit_context(size_t context, size_t longest_context) {
  facts_.context = std::min(facts_.context, context);
  facts_.longest_context = std::min(facts_.longest_context, longest_context);
}

}  // namespace pintpot
