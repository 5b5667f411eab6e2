// Qwen2 and 2.5, which are Llama with biases on q, k and v; and Qwen3, which normalizes each head of q and k instead.
#include "models/decoder.h"

namespace pintpot {
namespace {

ModelFacts with_late_windows(Decoder& decoder) {
  if (!decoder.config.get("use_sliding_window", false)) decoder.sliding.window = SIZE_MAX;
  const auto first = decoder.config.get<int64_t>("max_window_layers", 28);
  decoder.slides = [first](int64_t index) { return index >= first; };
  return decoder.stack();
}

ModelFacts second_generation(Decoder decoder) {
  decoder.projection_bias = Bias::kYes;
  decoder.output_bias = Bias::kNo;
  return with_late_windows(decoder);
}

ModelFacts third_generation(Decoder decoder) {
  decoder.normalizes_heads = true;
  return with_late_windows(decoder);
}

}  // namespace

ModelFacts qwen2(const Config& config, const Scope& root) {
  return second_generation({config, root, R"({
      "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 32, "max_position_embeddings": 32768,
      "sliding_window": 4096})"});
}

ModelFacts qwen2_vl(const Config& config, const Scope& root) {
  return second_generation({config, root, R"({
      "vocab_size": 152064, "hidden_size": 8192, "intermediate_size": 29568, "num_hidden_layers": 80,
      "num_attention_heads": 64, "num_key_value_heads": 8, "max_position_embeddings": 32768, "rms_norm_eps": 1e-5,
      "rope_theta": 1e6, "sliding_window": 4096, "max_window_layers": 80})"});
}

ModelFacts qwen3(const Config& config, const Scope& root) {
  return third_generation({config, root, R"({
      "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 32768,
      "sliding_window": 4096})"});
}

ModelFacts qwen3_vl(const Config& config, const Scope& root) {
  return third_generation({config, root, R"({
      "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "max_position_embeddings": 128000,
      "rope_theta": 5e6})"});
}

}  // namespace pintpot
