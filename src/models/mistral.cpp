// Mistral, which is Llama with a sliding window; Ministral 3; the multimodal models that hold one of those two; and
// Mixtral, whose MLPs are mixtures of experts.
#include "models/layers/attention.h"
#include "models/layers/mlp.h"
#include "models/settings.h"

namespace pintpot {
namespace {

ModelFacts mistral(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072,
      "sliding_window": 4096})");
  const Sublayer mlp = gated_mlp(d, Bias{d.config.get("mlp_bias", false)});
  return d.stack(self_attention(d, {.window = read_window(d)}), mlp);
}

ModelFacts ministral3(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 34,
      "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144,
      "rms_norm_eps": 1e-5,
      "rope_parameters": {
        "rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
        "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}})");
  RopeOptions rope;
  if (const Config settings = find_rope_settings(d.config, rope); settings.is_set("llama_4_scaling_beta")) {
    rope.query_growth = {static_cast<float>(settings.get<double>("llama_4_scaling_beta")),
                         settings.count("original_max_position_embeddings")};
  }
  return d.stack(self_attention(d, {.window = read_window(d), .rope = rope}), gated_mlp(d));
}

ModelFacts mistral3(const Config& config, const Scope& root) {
  const auto text = config.get<Config>("text_config");
  const auto type = text.get<std::string>("model_type", "mistral");
  if (type != "mistral" && type != "ministral3") throw text.error("model_type", "must be mistral or ministral3 here");
  return (type == "mistral" ? mistral : ministral3)(with_defaults(config, R"({"tie_word_embeddings": true})"), root);
}

ModelFacts mixtral(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
      "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
      "rope_theta": 1e6, "num_experts": 8, "num_experts_per_tok": 2})");
  const ExpertSet experts = read_experts(d, "intermediate_size");
  return d.stack(self_attention(d, {.window = read_window(d)}), [&](const DecoderLayer& layer, Value x) {
    return mixture_of_experts(x, layer / (layer.has("mlp.gate.weight") ? "mlp" : "block_sparse_moe"), experts, true);
  });
}

}  // namespace

Families mistral_families() {
  // GGUF stores Mistral as Llama, so the file is read back as Llama.
  gguf::Architecture as_llama = llama_families().front().gguf;
  as_llama.model_class = {};
  as_llama.window = gguf::Window::kOnUnlessDisabled;
  const TokenizerFacts tokenizer{.ignores_named_class = true, .may_be_tekken = true};
  const ChatFacts chat{
      .reasoning = {{"[THINK]", "[/THINK]"}}, .calls = {{"[TOOL_CALLS]"}}, .inner_tokens = {"[ARGS]", "[CALL_ID]"}};
  return {{.model_types = {"mistral"}, .build = mistral, .tokenizer = tokenizer, .chat = chat, .gguf = as_llama},
          {.model_types = {"ministral"}, .build = mistral, .tokenizer = tokenizer},
          {.model_types = {"ministral3"}, .build = ministral3, .tokenizer = tokenizer},
          {.model_types = {"mistral3"}, .build = mistral3, .tokenizer = tokenizer},
          {.model_types = {"mixtral"}, .build = mixtral, .tokenizer = {.ignores_named_class = true}},
          {.model_types = {"mistral*", "ministral*"}, .tokenizer = {.may_be_tekken = true}}};
}

}  // namespace pintpot
