#include "checkpoint/gguf/architecture.h"

#include <algorithm>
#include <array>

#include "util/strings.h"

namespace pintpot::gguf {
namespace {

constexpr auto kUsualModules = std::to_array<Names>({
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"blk.{}.attn_norm", "model.layers.{}.input_layernorm"},
    {"blk.{}.attn_q", "model.layers.{}.self_attn.q_proj"},
    {"blk.{}.attn_k", "model.layers.{}.self_attn.k_proj"},
    {"blk.{}.attn_v", "model.layers.{}.self_attn.v_proj"},
    {"blk.{}.attn_q_norm", "model.layers.{}.self_attn.q_norm"},
    {"blk.{}.attn_k_norm", "model.layers.{}.self_attn.k_norm"},
    {"blk.{}.attn_output", "model.layers.{}.self_attn.o_proj"},
    {"blk.{}.ffn_norm", "model.layers.{}.post_attention_layernorm"},
    {"blk.{}.ffn_gate", "model.layers.{}.mlp.gate_proj"},
    {"blk.{}.ffn_up", "model.layers.{}.mlp.up_proj"},
    {"blk.{}.ffn_down", "model.layers.{}.mlp.down_proj"},
});
constexpr auto kPhiModules = std::to_array<Names>({
    {"blk.{}.attn_qkv", "model.layers.{}.self_attn.qkv_proj"},
    {"blk.{}.ffn_up", "model.layers.{}.mlp.gate_up_proj"},
});
constexpr auto kGemmaModules = std::to_array<Names>({
    {"blk.{}.post_attention_norm", "model.layers.{}.post_attention_layernorm"},
    {"blk.{}.ffn_norm", "model.layers.{}.pre_feedforward_layernorm"},
    {"blk.{}.post_ffw_norm", "model.layers.{}.post_feedforward_layernorm"},
});

constexpr auto kUsualSettings = std::to_array<Names>({
    {"vocab_size", "vocab_size"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"block_count", "num_hidden_layers"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"rope.freq_base", "rope_theta"},
});
constexpr auto kPhiSettings = std::to_array<Names>({
    {"attention.sliding_window", "sliding_window"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
});
constexpr auto kGemma2Settings = std::to_array<Names>({
    {"attention.sliding_window", "sliding_window"},
    {"attn_logit_softcapping", "attn_logit_softcapping"},
    {"final_logit_softcapping", "final_logit_softcapping"},
});
constexpr auto kGemma3Settings = std::to_array<Names>({
    {"attention.sliding_window", "sliding_window"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"rope.freq_base_swa", "rope_local_base_freq"},
});
constexpr auto kRopeScalingSettings = std::to_array<Names>({
    {"factor", "factor"},
    {"original_context_length", "original_max_position_embeddings"},
    {"yarn_beta_fast", "beta_fast"},
    {"yarn_beta_slow", "beta_slow"},
});
constexpr auto kSamplingSettings = std::to_array<Names>({
    {"general.sampling.temp", "temperature"},
    {"general.sampling.top_k", "top_k"},
    {"general.sampling.top_p", "top_p"},
    {"general.sampling.min_p", "min_p"},
    {"general.sampling.penalty_repeat", "repetition_penalty"},
});
constexpr auto kTokenRoles = std::to_array<Names>({
    {"tokenizer.ggml.bos_token_id", "bos_token"},
    {"tokenizer.ggml.eos_token_id", "eos_token"},
    {"tokenizer.ggml.unknown_token_id", "unk_token"},
    {"tokenizer.ggml.padding_token_id", "pad_token"},
});

constexpr auto kLlama = std::to_array<std::string_view>({"llama", "mistral"});
constexpr auto kQwen2 = std::to_array<std::string_view>({"qwen2"});
constexpr auto kQwen3 = std::to_array<std::string_view>({"qwen3"});
constexpr auto kPhi3 = std::to_array<std::string_view>({"phi3"});
constexpr auto kGemma2 = std::to_array<std::string_view>({"gemma2"});
constexpr auto kGemma3 = std::to_array<std::string_view>({"gemma3_text", "gemma3"});
constexpr std::string_view kGemmaImplies = R"({"hidden_activation": "gelu_pytorch_tanh"})";

constexpr auto kArchitectures = std::to_array<Architecture>({
    {.name = "llama", .model_types = kLlama, .model_class = "LlamaForCausalLM", .interleaves = true},
    {"qwen2", kQwen2, "Qwen2ForCausalLM"},
    {"qwen3", kQwen3, "Qwen3ForCausalLM"},
    {"phi3", kPhi3, "Phi3ForCausalLM", kPhiModules, kPhiSettings},
    {.name = "gemma2",
     .model_types = kGemma2,
     .model_class = "Gemma2ForCausalLM",
     .modules = kGemmaModules,
     .settings = kGemma2Settings,
     .implied = kGemmaImplies,
     .file_defaults = R"({"sliding_window": 4096, "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0})",
     .adds_one_to_norms = true,
     .window_period = 2,
     .layers_of_27b = 46},
    {.name = "gemma3",
     .model_types = kGemma3,
     .model_class = "Gemma3ForCausalLM",
     .modules = kGemmaModules,
     .settings = kGemma3Settings,
     .implied = kGemmaImplies,
     .adds_one_to_norms = true,
     .window_period = 6,
     .layers_of_27b = 62},
});

using Side = std::string_view Names::*;

std::optional<std::string> translate(std::string_view tensor, std::span<const Names> own, Side from, Side to) {
  if (!tensor.ends_with(".weight") && !tensor.ends_with(".bias")) return std::nullopt;
  const std::string_view suffix = tensor.substr(tensor.rfind('.'));
  std::string module(tensor.substr(0, tensor.size() - suffix.size()));
  std::string layer;
  constexpr const char* kDigits = "0123456789";
  if (const size_t first = module.find_first_of(kDigits); first != std::string::npos) {
    layer = module.substr(first, module.find_first_not_of(kDigits, first) - first);
    module.replace(first, layer.size(), "{}");
  }
  for (const std::span<const Names> table : {own, std::span<const Names>(kUsualModules)}) {
    const auto found = std::ranges::find(table, module, from);
    if (found != table.end()) return std::vformat(*found.*to, std::make_format_args(layer)).append(suffix);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> Architecture::to_transformers(std::string_view tensor) const {
  return translate(tensor, modules, &Names::gguf, &Names::transformers);
}

std::optional<std::string> Architecture::to_gguf(std::string_view tensor) const {
  return translate(tensor, modules, &Names::transformers, &Names::gguf);
}

bool Architecture::is_interleaved(std::string_view tensor) const {
  return interleaves && (tensor.find(".attn_q.") != tensor.npos || tensor.find(".attn_k.") != tensor.npos);
}

bool Architecture::has_one_added(std::string_view tensor) const {
  return adds_one_to_norms && tensor.ends_with("norm.weight");
}

const Architecture& architecture_of_file(const Config& values) {
  if (values.get<std::string>("general.type", "model") != "model") {
    throw values.error("general.type", "is not implemented: only whole models are read from GGUF");
  }
  const auto name = values.get<std::string>("general.architecture");
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return architecture;
  }
  throw values.error("general.architecture", std::format("is not implemented; from GGUF, pintpot reads {}",
                                                         comma_list(kArchitectures, &Architecture::name)));
}

const Architecture& architecture_of_model(const Config& config) {
  const auto name = config.get<std::string>("model_type");
  for (const Architecture& architecture : kArchitectures) {
    for (const std::string_view model_type : architecture.model_types) {
      if (model_type == name) return architecture;
    }
  }
  const std::string known = comma_list(kArchitectures, [](const auto& one) { return comma_list(one.model_types); });
  throw config.error("model_type", std::format("cannot be written as GGUF; pintpot writes {}", known));
}

std::span<const Names> usual_settings() { return kUsualSettings; }
std::span<const Names> rope_scaling_settings() { return kRopeScalingSettings; }
std::span<const Names> sampling_settings() { return kSamplingSettings; }
std::span<const Names> token_roles() { return kTokenRoles; }

bool is_real_setting(std::string_view gguf_key) {
  constexpr auto kCountEndings =
      std::to_array<std::string_view>({"_size", "_length", "_count", "_kv", "_window", "_k"});
  return std::ranges::none_of(kCountEndings, [&](std::string_view ending) { return gguf_key.ends_with(ending); });
}

}  // namespace pintpot::gguf
