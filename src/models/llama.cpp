// Llama 1 to 3; Granite, which scales its parts; and SmolLM3, which leaves some layers without a rope.
#include "models/decoder.h"

namespace pintpot {
namespace {

constexpr std::string_view kLlamaDefaults = R"({
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
    "num_attention_heads": 32, "max_position_embeddings": 2048})";

ModelFacts with_optional_biases(Decoder& decoder, const Decoder::Branch& mixer = {}) {
  decoder.mlp_bias = Bias{decoder.config.get("mlp_bias", false)};
  return decoder.stack(mixer);
}

}  // namespace

ModelFacts llama(const Config& config, const Scope& root) {
  Decoder d(config, root, kLlamaDefaults);
  return with_optional_biases(d);
}

ModelFacts granite(const Config& config, const Scope& root) {
  Decoder d(config, root, kLlamaDefaults);
  d.embedding_scale = d.config.positive("embedding_multiplier", 1);
  d.score_scale = d.config.positive("attention_multiplier", 1);
  d.branch_scale = d.config.positive("residual_multiplier", 1);
  d.logit_scale = 1 / d.config.positive("logits_scaling", 1);
  return with_optional_biases(d);
}

ModelFacts smollm3(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36,
      "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6,
      "tie_word_embeddings": true, "sliding_window": null})");
  // Despite its name, the list has a 1 for each layer that has a rope.
  const auto listed = d.config.find<std::vector<int64_t>>("no_rope_layers");
  if (listed && listed->size() < d.layers) throw d.config.error("no_rope_layers", "must name every layer");
  const size_t interval = d.config.count("no_rope_layer_interval", 4);
  const auto rotates = [&](size_t index) { return listed ? (*listed)[index] != 0 : (index + 1) % interval != 0; };
  if (!d.config.is_set("use_sliding_window")) d.sliding.window = SIZE_MAX;
  d.slides = [&](size_t index) { return !rotates(index); };
  return with_optional_biases(d, [&](const Scope& layer, size_t index, Value x) {
    const Projections inputs = d.project(layer / "self_attn", index, x);
    const Value mixed = rotates(index) ? d.attend(index, inputs) : d.attend_with_rope(index, inputs);
    return linear(mixed, layer / "self_attn.o_proj", d.hidden_size, d.output_bias);
  });
}

}  // namespace pintpot
