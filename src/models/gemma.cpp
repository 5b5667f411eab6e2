// Gemma; Gemma 2, which adds post-norms, sliding windows and soft caps; and Gemma 3, which has QK-norm instead of a cap
// on attention scores, and a RoPE for each layer type.
#include <algorithm>
#include <array>
#include <cmath>

#include "models/layers/attention.h"
#include "models/layers/mlp.h"
#include "models/settings.h"

namespace pintpot {
namespace {

Value gemma_embeddings(const Decoder& d) {
  refuse_if_set(d.config, {"use_bidirectional_attention"});
  return scaled(d.embed(), std::sqrt(d.hidden_size));
}

ModelFacts gemma(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 256000, "hidden_size": 3072, "intermediate_size": 24576, "num_hidden_layers": 28,
      "num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 256, "max_position_embeddings": 8192,
      "hidden_act": "gelu_pytorch_tanh", "tie_word_embeddings": true})",
            RmsNorm::kOnePlusWeight);
  // The published configs say gelu, but mean its tanh approximation.
  const auto activation = d.activation == Activation::kGelu ? Activation::kTanhGelu : d.activation;
  const auto mlp = [&](const DecoderLayer& layer, Value x) {
    return gated_mlp(x, layer / "mlp", d.config.count("intermediate_size"), activation);
  };
  return d.finish(d.pre_norm_layers(gemma_embeddings(d), self_attention(d), mlp));
}

/// Each sublayer has a norm before it and after it.
ModelFacts sandwich_stack(Decoder& d, RopeAttentionOptions options, const ProjectionOptions& projections = {}) {
  options.scale = 1 / std::sqrt(d.config.positive("query_pre_attn_scalar", 256));
  const Sublayer attention = self_attention(d, std::move(options), projections);
  const Sublayer mlp = gated_mlp(d);
  Value x = gemma_embeddings(d);
  for (const DecoderLayer& layer : d.layers()) {
    x = x + d.norm(attention(layer, d.norm(x, layer / "input_layernorm")), layer / "post_attention_layernorm");
    x = x + d.norm(mlp(layer, d.norm(x, layer / "pre_feedforward_layernorm")), layer / "post_feedforward_layernorm");
  }
  return d.finish(x, 1, read_soft_cap(d.config, "final_logit_softcapping"));
}

ModelFacts gemma2(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 8192,
      "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "sliding_window": 4096,
      "attn_logit_softcapping": 50, "final_logit_softcapping": 30})",
            RmsNorm::kOnePlusWeight);
  return sandwich_stack(d,
                        {.window = read_window(d, 2), .soft_cap = read_soft_cap(d.config, "attn_logit_softcapping")});
}

ModelFacts gemma3(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
      "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072,
      "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "sliding_window": 4096,
      "rope_theta": 1e6})",
            RmsNorm::kOnePlusWeight);
  const RopeOptions local{.layer_type = "sliding_attention", .theta_key = "rope_local_base_freq", .is_scaled = false};
  const SlidingWindow window = read_window(d, d.config.count("sliding_window_pattern", 6));
  return sandwich_stack(d, {.window = window, .rope = {.layer_type = "full_attention"}, .sliding_rope = local},
                        {.qk_norm = true});
}

/// GGUF has no key for the attention scale. llama.cpp recognizes the 27B model, whose scale differs, by its depth.
template <size_t kLayersOf27B>
void imply_attention_scale(const Config& config, Json& settings) {
  settings["query_pre_attn_scalar"] = config.count("num_hidden_layers") == kLayersOf27B
                                          ? config.count("hidden_size") / config.count("num_attention_heads")
                                          : config.count("head_dim");
}

gguf::Architecture gemma2_gguf() {
  return {
      .name = "gemma2",
      .model_class = "Gemma2ForCausalLM",
      .modules = {{"blk.{}.post_attention_norm", "model.layers.{}.post_attention_layernorm"},
                  {"blk.{}.ffn_norm", "model.layers.{}.pre_feedforward_layernorm"},
                  {"blk.{}.post_ffw_norm", "model.layers.{}.post_feedforward_layernorm"}},
      .settings = {{"attention.sliding_window", "sliding_window"},
                   {"attn_logit_softcapping", "attn_logit_softcapping"},
                   {"final_logit_softcapping", "final_logit_softcapping"}},
      .implied = R"({"hidden_activation": "gelu_pytorch_tanh"})",
      .imply_more = imply_attention_scale<46>,
      .file_defaults = R"({"sliding_window": 4096, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0})",
      .window_period = 2,
      .adds_one_to_norms = true,
      .always_ties_head = true,
      .adds_space_prefix = false,
      .turn_tokens = {"<start_of_turn>", "<end_of_turn>"}};
}

constexpr std::string_view kGemmaChatTemplate =
    "{{ bos_token }}{% set turns = messages | rejectattr('role', 'eq', 'system') | list %}{% for turn in turns %}"
    "{{ '<start_of_turn>' + ('model' if turn.role == 'assistant' else 'user') + '\\n' }}{% if loop.first %}"
    "{% for m in messages if m.role == 'system' %}{{ m.content + '\\n\\n' }}{% endfor %}{% endif %}"
    "{{ turn.content | trim + '<end_of_turn>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<start_of_turn>model\\n' }}{% endif %}";

bool is_ollamas_gemma3(const Config& values) {
  constexpr std::array kSigns = {"gemma3.rope.global.freq_base", "gemma3.rope.local.freq_base",
                                 "gemma3.mm.tokens_per_image", "gemma3.vision.block_count"};
  return std::ranges::any_of(kSigns, [&](const char* key) { return values.has(key); }) ||
         !values.has("gemma3.attention.layer_norm_rms_epsilon");
}

void complete_ollamas_gemma3(const Config& given, Json& values) {
  values.emplace("gemma3.attention.layer_norm_rms_epsilon", 1e-6);
  values.emplace("gemma3.rope.freq_base", 1e6);
  // Other models of this architecture have no window, and their files are right.
  const size_t context = given.count("gemma3.context_length");
  if (given.get("gemma3.attention.sliding_window", 0.0) >= context) return;
  // The first converter wrote Gemma 2's cap, which Gemma 3 does not have.
  if (given.get("gemma3.final_logit_softcapping", 0.0) == 30) values.erase("gemma3.final_logit_softcapping");
  const size_t layers = given.count("gemma3.block_count");
  const bool is_4b_or_larger = layers == 34 || layers == 48 || layers == 62 || context >= 131072;
  if (is_4b_or_larger) values.emplace("gemma3.rope.scaling.factor", 8.0);
}

gguf::Architecture gemma3_gguf() {
  gguf::Architecture third = gemma2_gguf();
  third.name = "gemma3";
  third.model_class = "Gemma3ForCausalLM";
  third.settings = {{"attention.sliding_window", "sliding_window"},
                    {"final_logit_softcapping", "final_logit_softcapping"},
                    {"rope.freq_base_swa", "rope_local_base_freq"}};
  third.imply_more = imply_attention_scale<62>;
  third.file_defaults = "{}";
  third.window_period = 6;
  third.always_ties_head = false;
  third.ollama = {is_ollamas_gemma3, complete_ollamas_gemma3, kGemmaChatTemplate};
  return third;
}

}  // namespace

Families gemma_families() {
  const TokenizerFacts tokenizer{.usual_class = "GemmaTokenizer", .required_bos = "<bos>"};
  const OlderSpellings spellings{.sliding_theta = "rope_local_base_freq"};
  return {{.model_types = {"gemma"}, .build = gemma, .tokenizer = tokenizer},
          {.model_types = {"gemma2"}, .build = gemma2, .tokenizer = tokenizer, .gguf = gemma2_gguf()},
          {.model_types = {"gemma3_text", "gemma3"},
           .build = gemma3,
           .tokenizer = tokenizer,
           // These are FunctionGemma's.
           .chat = {.calls = {{"<start_function_call>", "<end_function_call>"}}, .inner_tokens = {"<escape>"}},
           .older_spellings = spellings,
           .gguf = gemma3_gguf()},
          {.model_types = {"gemma3n_text"}, .tokenizer = {.required_bos = "<bos>"}, .older_spellings = spellings},
          {.model_types = {"gemma*"}, .tokenizer = {.required_bos = "<bos>"}}};
}

}  // namespace pintpot
