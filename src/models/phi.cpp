// Phi-1 to Phi-2, where one norm feeds attention and the MLP in parallel; and Phi-3, which is Llama with fused
// projections.
#include "models/layers/attention.h"
#include "models/layers/mlp.h"
#include "models/settings.h"

namespace pintpot {
namespace {

ModelFacts phi(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 51200, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24,
      "num_attention_heads": 32, "max_position_embeddings": 2048, "hidden_act": "gelu_new",
      "partial_rotary_factor": 0.5})");
  refuse_if_set(config, {"qk_layernorm"});
  RopeAttention attention(d, {.rope = {.may_be_partial = true}});
  const float epsilon = config.get("layer_norm_eps", 1e-5);
  const float residual_dropout = read_dropout(config, "resid_pdrop", 0);

  Value x = dropout(d.embed(), read_dropout(config, "embd_pdrop", 0));
  for (const DecoderLayer& layer : d.layers()) {
    const Value normed = layer_norm(x, layer / "input_layernorm", epsilon);
    Value h = attention(layer, project_qkv(d, layer / "self_attn", normed, Bias::kYes));
    x = x + dropout(linear(h, layer / "self_attn.dense", d.hidden_size, Bias::kYes), residual_dropout);
    h = activate(d.activation, linear(normed, layer / "mlp.fc1", d.config.count("intermediate_size"), Bias::kYes));
    x = x + dropout(linear(h, layer / "mlp.fc2", d.hidden_size, Bias::kYes), residual_dropout);
  }
  x = layer_norm(x, d.model / "final_layernorm", epsilon);
  output(kLogits, add_bias(d.vocabulary.logits(x), d.vocabulary.head));
  return d.facts();
}

ModelFacts phi3(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
      "num_attention_heads": 32, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
      "rms_norm_eps": 1e-5})");
  RopeAttention attention(d, {.window = read_window(d), .rope = {.may_be_partial = true}});
  const Sublayer mlp = fused_mlp(d);
  const float residual_dropout = read_dropout(config, "resid_pdrop", 0);

  const auto self_attn = [&](const DecoderLayer& layer, Value x) {
    const Value fused = linear(x, layer / "self_attn.qkv_proj", (d.heads.count + 2 * d.heads.kv_count) * d.heads.dim);
    const Value h = attention(layer, split_qkv(fused, d.heads.count * d.heads.dim));
    return dropout(linear(h, layer / "self_attn.o_proj", x.width), residual_dropout);
  };
  return d.stack(self_attn,
                 [&](const DecoderLayer& layer, Value x) { return dropout(mlp(layer, x), residual_dropout); });
}

/// Phi-3's config class in transformers 4 refuses any LongRoPE key but `type` and the two lists.
void respell_longrope(Json& scaling, Json& settings) {
  constexpr const char* kOriginal = "original_max_position_embeddings";
  if (!scaling.contains("short_factor")) return;
  scaling["type"] = "longrope";
  scaling.erase("rope_type");
  if (scaling.contains(kOriginal)) settings.emplace(kOriginal, Json(scaling[kOriginal]));
  scaling.erase(kOriginal);
  const Json positions = settings.value("max_position_embeddings", Json());
  const Json original = settings.value(kOriginal, Json());
  if (positions.is_number() && original.is_number() &&
      scaling.value("factor", Json()) == positions.get<double>() / original.get<double>()) {
    scaling.erase("factor");
  }
}

gguf::Architecture phi3_gguf() {
  return {.name = "phi3",
          .model_class = "Phi3ForCausalLM",
          .modules = {{"blk.{}.attn_qkv", "model.layers.{}.self_attn.qkv_proj"},
                      {"blk.{}.ffn_up", "model.layers.{}.mlp.gate_up_proj"}},
          .settings = {{"attention.sliding_window", "sliding_window"},
                       {"rope.scaling.original_context_length", "original_max_position_embeddings"}},
          .rope_types = {"longrope", "su"},
          .rstrips_all_tokens_but = {"<unk>", "<s>", "<|endoftext|>"}};
}

}  // namespace

Families phi_families() {
  const Delimiters call{"<|tool_call|>", "<|/tool_call|>"};
  // Only generation_config.json names the end of a turn, and merged or resaved copies often lack that file.
  const ChatFacts chat{
      .end_tokens = {"<|end|>"},
      .calls = {call},
      .call_formats = {{.signs = {{"<|tool|>"}}, .place = CallFormat::Place::kTextList, .delimiters = call}}};
  const OlderSpellings spellings{.respell_scaling = respell_longrope};
  return {{.model_types = {"phi"}, .build = phi, .tokenizer = {"GPT2Tokenizer"}, .older_spellings = spellings},
          {.model_types = {"phi3"},
           .build = phi3,
           .tokenizer = {.ignores_named_class = true},
           .chat = chat,
           .older_spellings = spellings,
           .gguf = phi3_gguf()},
          {.model_types = {"phi3_v"},
           .build = phi3,
           .tokenizer = {.ignores_named_class = true},
           .chat = {chat.end_tokens},
           .older_spellings = spellings},
          {.model_types = {"phi*"}, .older_spellings = spellings}};
}

}  // namespace pintpot
