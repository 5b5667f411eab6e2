// Qwen3.5 and Qwen3-Next, in which three layers of four are a Gated DeltaNet, and the fourth gates its attention.
#include <algorithm>

#include "graph/recurrent.h"
#include "models/layers/attention.h"
#include "models/layers/mlp.h"
#include "text/tokenizer/word_patterns.h"

namespace pintpot {
namespace {

using enum Activation;

struct DeltaProjections {
  /// Queries, keys and values.
  Value stacked;
  Value gates;
  Value strengths;
  Value steps;
};

using ProjectForDelta = DeltaProjections (*)(const Scope& module, const DeltaShape& shape, Value x);

DeltaProjections project_separately(const Scope& module, const DeltaShape& shape, Value x) {
  return {linear(x, module / "in_proj_qkv", 2 * shape.key_width() + shape.value_width()),
          linear(x, module / "in_proj_z", shape.value_width()), linear(x, module / "in_proj_b", shape.heads),
          linear(x, module / "in_proj_a", shape.heads)};
}

/// Qwen3-Next fuses them into two matmuls, whose outputs are grouped by key head.
DeltaProjections project_by_heads(const Scope& module, const DeltaShape& shape, Value x) {
  const size_t groups = shape.key_heads;
  const size_t heads = shape.heads / groups;
  const size_t key = shape.key_dim;
  const size_t values = heads * shape.value_dim;
  const Value wide = linear(x, module / "in_proj_qkvz", groups * 2 * (key + values));
  const Value narrow = linear(x, module / "in_proj_ba", groups * 2 * heads);
  return {regroup(wide, groups, {{0, key}, {key, key}, {2 * key, values}}),
          regroup(wide, groups, {{2 * key + values, values}}), regroup(narrow, groups, {{0, heads}}),
          regroup(narrow, groups, {{heads, heads}})};
}

size_t count_up_to(const Config& config, std::string_view key, size_t fallback, size_t most) {
  const size_t count = config.count(key, fallback);
  if (count > most) throw config.error(key, std::format("is more than the {} that pintpot supports", most));
  return count;
}

DeltaShape read_delta_shape(const Config& config) {
  const DeltaShape shape{.heads = config.count("linear_num_value_heads", 32),
                         .key_heads = config.count("linear_num_key_heads", 16),
                         .key_dim = count_up_to(config, "linear_key_head_dim", 128, kMaxDeltaDim),
                         .value_dim = count_up_to(config, "linear_value_head_dim", 128, kMaxDeltaDim)};
  if (shape.heads % shape.key_heads != 0) {
    throw config.error("linear_num_key_heads", "must divide linear_num_value_heads");
  }
  return shape;
}

Value gated_delta_net(const Decoder& decoder, const Scope& module, Value x, ProjectForDelta project) {
  const DeltaShape shape = read_delta_shape(decoder.config);
  const size_t taps = count_up_to(decoder.config, "linear_conv_kernel_dim", 4, kMaxTaps);
  const auto [stacked, gates, strengths, steps] = project(module, shape, x);
  const Value mixed = activate(decoder.activation, convolve(stacked, module / "conv1d", taps));
  const Value queries_and_keys = normalize_to_length_one(columns(mixed, 0, 2 * shape.key_width()), shape.key_dim, 1e-6);
  const Value values = columns(mixed, 2 * shape.key_width(), shape.value_width());
  const Value decays = log_decays(steps, module / "dt_bias", module / "A_log");
  const Value read = delta_rule(shape, queries_and_keys, values, activate(kSigmoid, strengths), decays);
  // Unlike the model's other norms, this one adds no 1 to its weight.
  const Value normal = normalize(read, module / "norm", {shape.value_dim, decoder.norm.epsilon});
  return linear(activate(kSilu, gates, normal), module / "out_proj", decoder.hidden_size);
}

/// q_proj gives each head's query and then its gate.
Value gated_attention(const Decoder& d, RopeAttention& attention, const DecoderLayer& layer, Value x) {
  const Scope module = layer / "self_attn";
  const auto [heads, kv_heads, width] = d.heads;
  const Value both = linear(x, module / "q_proj", 2 * heads * width, d.attention_bias);
  const Value q = d.norm(regroup(both, heads, {{0, width}}), module / "q_norm", width);
  const Value k = d.norm(linear(x, module / "k_proj", kv_heads * width, d.attention_bias), module / "k_norm", width);
  const Value h = attention(layer, {q, k, linear(x, module / "v_proj", kv_heads * width, d.attention_bias)});
  const Value gated = activate(kSigmoid, regroup(both, heads, {{width, width}}), h);
  return linear(gated, module / "o_proj", d.hidden_size, d.attention_bias);
}

size_t attention_interval(const Decoder& decoder) { return decoder.config.count("full_attention_interval", 4); }

bool attends(const Decoder& decoder, size_t index) {
  return decoder.layer_types.empty() ? (index + 1) % attention_interval(decoder) == 0
                                     : decoder.layer_types[index] == "full_attention";
}

void check_layers(const Decoder& decoder) {
  const Config& config = decoder.config;
  const std::vector<std::string>& types = decoder.layer_types;
  const size_t full = std::ranges::count(types, "full_attention");
  if (full + std::ranges::count(types, "linear_attention") < types.size()) {
    throw config.error("layer_types", "may only hold full_attention and linear_attention here");
  }
  if (types.empty() ? attention_interval(decoder) > decoder.layer_count : full == 0) {
    throw config.error(types.empty() ? "full_attention_interval" : "layer_types",
                       "leaves no layer with full attention");
  }
  if (!config.get("attn_output_gate", true)) throw config.error("attn_output_gate", "is not supported");
  if (const auto gate = config.get<std::string>("output_gate_type", "silu"); gate != "silu" && gate != "swish") {
    throw config.error("output_gate_type", "is not supported");
  }
}

ModelFacts hybrid(Decoder& d, ProjectForDelta project, const Sublayer& mlp) {
  check_layers(d);
  // These are the multi-token prediction layers, which transformers does not run either.
  d.model.builder->ignore(d.model.builder->root() / "mtp");
  RopeAttention attention(d, {.rope = {.may_be_partial = true}});
  const auto mixer = [&](const DecoderLayer& layer, Value x) {
    return attends(d, layer.index) ? gated_attention(d, attention, layer, x)
                                   : gated_delta_net(d, layer / "linear_attn", x, project);
  };
  return d.stack(mixer, mlp);
}

ModelFacts qwen3_5(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32,
      "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768,
      "partial_rotary_factor": 0.25})",
            RmsNorm::kOnePlusWeight);
  return hybrid(d, project_separately, gated_mlp(d));
}

ModelFacts qwen3_5_moe(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40, "num_attention_heads": 16,
      "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768, "partial_rotary_factor": 0.25,
      "moe_intermediate_size": 512, "num_experts": 256, "num_experts_per_tok": 8})",
            RmsNorm::kOnePlusWeight);
  return hybrid(d, project_separately, sparse_mlp(d, true, d.config.count("shared_expert_intermediate_size", 512)));
}

ModelFacts qwen3_next(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 48,
      "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
      "partial_rotary_factor": 0.25, "moe_intermediate_size": 512, "num_experts": 512, "num_experts_per_tok": 10,
      "norm_topk_prob": true})",
            RmsNorm::kOnePlusWeight);
  const size_t shared_width = d.config.count("shared_expert_intermediate_size", 512);
  return hybrid(d, project_by_heads, sparse_mlp(d, d.config.is_set("norm_topk_prob"), shared_width));
}

}  // namespace

Families qwen3_5_families() {
  // Qwen3.5 names Qwen2's tokenizer class, so copies that were saved through that class hold Qwen2's pattern.
  const TokenizerFacts::PatternFix fix{tokenizing::kQwen2Words, tokenizing::kQwen35Words};
  const TokenizerFacts tokenizer{.usual_class = "Qwen3_5Tokenizer", .ignores_named_class = true, .pattern_fix = fix};
  // Some releases do not list the end of a turn among their EOS tokens.
  const ChatFacts chat{.end_tokens = {"<|im_end|>", "<|endoftext|>"}};
  const OlderSpellings spellings{.expert_count = "num_experts"};
  return {{.model_types = {"qwen3_5"}, .build = qwen3_5, .tokenizer = tokenizer, .chat = chat},
          {.model_types = {"qwen3_5_text"},
           .build = qwen3_5,
           .tokenizer = {.usual_class = "Qwen3_5Tokenizer", .pattern_fix = fix},
           .chat = chat},
          {.model_types = {"qwen3_5_moe", "qwen3_5_moe_text"},
           .build = qwen3_5_moe,
           .tokenizer = tokenizer,
           .chat = chat,
           .older_spellings = spellings},
          {.model_types = {"qwen3_next"},
           .build = qwen3_next,
           .tokenizer = {"Qwen2Tokenizer"},
           .chat = chat,
           .older_spellings = spellings}};
}

}  // namespace pintpot
