// Llama 1 to 3; Granite, which adds four multipliers; and SmolLM3, which leaves some layers without RoPE.
#include "models/layers/attention.h"
#include "models/layers/mlp.h"

namespace pintpot {
namespace {

constexpr std::string_view kLlamaDefaults = R"({
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
    "num_attention_heads": 32, "max_position_embeddings": 2048})";

Sublayer llama_mlp(const Decoder& d) { return gated_mlp(d, Bias{d.config.get("mlp_bias", false)}); }

ModelFacts llama(const Config& config, const Scope& root) {
  Decoder d(config, root, kLlamaDefaults);
  return d.stack(self_attention(d), llama_mlp(d));
}

ModelFacts granite(const Config& config, const Scope& root) {
  Decoder d(config, root, kLlamaDefaults);
  const Sublayer attention = self_attention(d, {.scale = d.config.positive("attention_multiplier", 1)});
  const Sublayer mlp = llama_mlp(d);
  const float residual_multiplier = d.config.positive("residual_multiplier", 1);
  Value x = scaled(d.embed(), d.config.positive("embedding_multiplier", 1));
  for (const DecoderLayer& layer : d.layers()) {
    x = x + scaled(attention(layer, d.norm(x, layer / "input_layernorm")), residual_multiplier);
    x = x + scaled(mlp(layer, d.norm(x, layer / "post_attention_layernorm")), residual_multiplier);
  }
  return d.finish(x, 1 / d.config.positive("logits_scaling", 1));
}

ModelFacts smollm3(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36,
      "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6,
      "tie_word_embeddings": true})");
  // Despite its name, the list has a 1 for each layer that uses RoPE.
  const auto listed = d.config.find<std::vector<int64_t>>("no_rope_layers");
  if (listed && listed->size() < d.layer_count) throw d.config.error("no_rope_layers", "must name every layer");
  const size_t interval = d.config.count("no_rope_layer_interval", 4);
  const auto has_rope = [&](size_t index) { return listed ? (*listed)[index] != 0 : (index + 1) % interval != 0; };
  const size_t window = d.config.is_set("use_sliding_window") ? read_window(d).size : SIZE_MAX;
  RopeAttention attention(d, {.window = {window, [&](size_t index) { return !has_rope(index); }}});

  const auto self_attn = [&](const DecoderLayer& layer, Value x) {
    const Qkv qkv = project_qkv(d, layer / "self_attn", x, d.attention_bias);
    const Value h = has_rope(layer.index) ? attention(layer, qkv) : attention.without_rope(layer, qkv);
    return linear(h, layer / "self_attn.o_proj", d.hidden_size, d.attention_bias);
  };
  return d.stack(self_attn, llama_mlp(d));
}

}  // namespace

Families llama_families() {
  using enum CallFormat::Place;
  const CallFormat granite_3_0{.signs = {{"assistant_tool_call"}}, .place = kOwnMessage, .key = "assistant_tool_call"};
  // Phi's templates may mention the same token.
  const CallFormat granite_3_1{
      .signs = {{"<|tool_call|>"}}, .unless = "<|tool|>", .place = kTextList, .delimiters = {"<|tool_call|>"}};
  return {{.model_types = {"llama"},
           .build = llama,
           .tokenizer = {.tiktoken_bos = "<|begin_of_text|>"},
           .chat = {.calls = {{"<|python_tag|>"}}},
           .gguf = {.name = "llama",
                    .model_class = "LlamaForCausalLM",
                    .rope_types = {"linear", "yarn", "llama3"},
                    .window = gguf::Window::kIgnored,
                    .interleaves = true}},
          {.model_types = {"granite"},
           .build = granite,
           .tokenizer = {.ignores_named_class = true},
           .chat = {.call_formats = {granite_3_0, granite_3_1}}},
          {.model_types = {"smollm3"}, .build = smollm3}};
}

}  // namespace pintpot
