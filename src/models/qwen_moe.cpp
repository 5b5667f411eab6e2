// Qwen2-MoE, which has a shared expert beside the routed ones, and Qwen3-MoE. Some of their layers may be dense.
#include "models/mixture.h"

namespace pintpot {
namespace {

ModelFacts stack_experts(Decoder& d, bool normalizes, size_t shared_width = 0) {
  // A window that is not used may be saved as 0.
  if (d.config.is_set("use_sliding_window")) {
    d.sliding.window = d.config.count("sliding_window", d.config.has("sliding_window") ? SIZE_MAX : 4096);
  }
  return d.stack({}, qwen_experts(d, normalizes, shared_width));
}

}  // namespace

ModelFacts qwen2_moe(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
      "num_attention_heads": 16, "num_key_value_heads": 16, "max_position_embeddings": 32768,
      "moe_intermediate_size": 1408, "num_experts": 60, "num_experts_per_tok": 4})");
  d.projection_bias = Bias{d.config.get("qkv_bias", true)};
  d.output_bias = Bias::kNo;
  // As in Qwen2. transformers 5 has another rule, but saves `layer_types` for a model that it was used for.
  const auto first = d.config.get<int64_t>("max_window_layers", 28);
  d.slides = [first](int64_t index) { return index >= first; };
  return stack_experts(d, d.config.is_set("norm_topk_prob"), d.config.count("shared_expert_intermediate_size", 5632));
}

ModelFacts qwen3_moe(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
      "num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 32768,
      "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8})");
  d.normalizes_heads = true;
  return stack_experts(d, d.config.is_set("norm_topk_prob"));
}

ModelFacts qwen3_vl_moe(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
      "num_attention_heads": 16, "num_key_value_heads": 16, "max_position_embeddings": 128000, "rope_theta": 5e6,
      "tie_word_embeddings": true, "moe_intermediate_size": 1408, "num_experts": 60, "num_experts_per_tok": 4})");
  d.normalizes_heads = true;
  return stack_experts(d, true);
}

}  // namespace pintpot
