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

ReadableArchitecture architecture_of_file(const Config& values, const Architectures& known) {
  if (values.get<std::string>("general.type", "model") != "model") {
    throw values.error("general.type", "is not implemented: only whole models are read from GGUF");
  }
  const auto name_of = [](const ReadableArchitecture& one) { return one.architecture->name; };
  const auto found = std::ranges::find(known, values.get<std::string>("general.architecture"), name_of);
  if (found != known.end()) return *found;
  throw values.error("general.architecture",
                     std::format("is not implemented; from GGUF, pintpot reads {}", comma_list(known, name_of)));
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
