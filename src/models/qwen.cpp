// Qwen2 and 2.5, which are Llama with biases on q, k and v; Qwen3, which has QK-norm instead; and their mixtures of
// experts. Qwen2-MoE has a shared expert beside the routed ones.
#include "models/layers/attention.h"
#include "models/layers/mlp.h"

namespace pintpot {
namespace {

constexpr ProjectionOptions kQwen2Projections{.qkv_bias = Bias::kYes, .output_bias = Bias::kNo};
constexpr ProjectionOptions kQwen3Projections{.qk_norm = true};

/// A window that is not used may be saved as 0.
size_t qwen_window_size(const Decoder& d) {
  return d.config.is_set("use_sliding_window") ? read_window(d).size : SIZE_MAX;
}

/// The layers from `max_window_layers` on have the window.
SlidingWindow late_window(const Decoder& d) {
  const auto first = d.config.get<int64_t>("max_window_layers", 28);
  return {qwen_window_size(d), [first](int64_t index) { return index >= first; }};
}

ModelFacts qwen2(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 32, "max_position_embeddings": 32768,
      "sliding_window": 4096})");
  return d.stack(self_attention(d, {.window = late_window(d)}, kQwen2Projections), gated_mlp(d));
}

ModelFacts qwen2_vl(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 152064, "hidden_size": 8192, "intermediate_size": 29568, "num_hidden_layers": 80,
      "num_attention_heads": 64, "num_key_value_heads": 8, "max_position_embeddings": 32768, "rms_norm_eps": 1e-5,
      "rope_theta": 1e6, "sliding_window": 4096, "max_window_layers": 80})");
  return d.stack(self_attention(d, {.window = late_window(d)}, kQwen2Projections), gated_mlp(d));
}

ModelFacts qwen2_moe(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
      "num_attention_heads": 16, "num_key_value_heads": 16, "max_position_embeddings": 32768, "sliding_window": 4096,
      "moe_intermediate_size": 1408, "num_experts": 60, "num_experts_per_tok": 4})");
  const Config& c = d.config;
  // transformers 5 has another rule for the window than Qwen2's, but it saves `layer_types` when it applies that rule.
  const Sublayer attention = self_attention(d, {.window = late_window(d)},
                                            {.qkv_bias = Bias{c.get("qkv_bias", true)}, .output_bias = Bias::kNo});
  return d.stack(attention,
                 sparse_mlp(d, c.is_set("norm_topk_prob"), c.count("shared_expert_intermediate_size", 5632)));
}

ModelFacts qwen3(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768,
      "sliding_window": 4096})");
  return d.stack(self_attention(d, {.window = late_window(d)}, kQwen3Projections), gated_mlp(d));
}

ModelFacts qwen3_vl(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 128000,
      "rope_theta": 5e6})");
  return d.stack(self_attention(d, {}, kQwen3Projections), gated_mlp(d));
}

ModelFacts qwen3_experts(Decoder& d, bool normalizes) {
  return d.stack(self_attention(d, {.window = {qwen_window_size(d)}}, kQwen3Projections), sparse_mlp(d, normalizes));
}

ModelFacts qwen3_moe(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
      "num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 32768, "sliding_window": 4096,
      "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8})");
  return qwen3_experts(d, d.config.is_set("norm_topk_prob"));
}

ModelFacts qwen3_vl_moe(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
      "num_attention_heads": 16, "num_key_value_heads": 16, "max_position_embeddings": 128000, "rope_theta": 5e6,
      "sliding_window": 4096, "tie_word_embeddings": true, "moe_intermediate_size": 1408, "num_experts": 60,
      "num_experts_per_tok": 4})");
  return qwen3_experts(d, true);
}

}  // namespace

Families qwen_families() {
  // This is the Hermes format, which GLM and SmolLM use too.
  const CallFormat hermes{.signs = {{"<tool_call>"}},
                          .place = CallFormat::Place::kTextEach,
                          .delimiters = {"<tool_call>", "</tool_call>"},
                          .result_role = "tool"};
  const TokenizerFacts tokenizer{"Qwen2Tokenizer"};
  const OlderSpellings spellings{.expert_count = "num_experts"};
  return {
      {.model_types = {"qwen2"},
       .build = qwen2,
       .tokenizer = {.usual_class = "Qwen2Tokenizer", .ignores_named_class = true},
       .chat = {.calls = {hermes.delimiters}, .call_formats = {hermes}},
       .gguf = {.name = "qwen2", .model_class = "Qwen2ForCausalLM", .window = gguf::Window::kOffUnlessEnabled}},
      {.model_types = {"qwen2_vl", "qwen2_5_vl"}, .build = qwen2_vl, .tokenizer = tokenizer},
      {.model_types = {"qwen2_moe"}, .build = qwen2_moe, .tokenizer = tokenizer, .older_spellings = spellings},
      {.model_types = {"qwen3"},
       .build = qwen3,
       .tokenizer = tokenizer,
       .chat = {.reasoning = {{"<think>", "</think>"}}},
       .gguf = {.name = "qwen3", .model_class = "Qwen3ForCausalLM", .window = gguf::Window::kOffUnlessEnabled}},
      {.model_types = {"qwen3_vl"}, .build = qwen3_vl, .tokenizer = tokenizer},
      {.model_types = {"qwen3_moe"}, .build = qwen3_moe, .tokenizer = tokenizer, .older_spellings = spellings},
      {.model_types = {"qwen3_vl_moe"}, .build = qwen3_vl_moe, .tokenizer = tokenizer, .older_spellings = spellings},
      {.model_types = {"qwen*"}, .older_spellings = spellings}};
}

}  // namespace pintpot
