// GLM, which turns adjacent pairs in the first half of each head: as ChatGLM2, ChatGLM3 and GLM-4 were published,
// for code of their own, and under transformers' names. GLM-4-0414 also normalizes what each branch gives.
#include "models/decoder.h"
#include "models/settings.h"

namespace pintpot {
namespace {

void check_chatglm_switches(const Config& c) {
  for (const char* key : {"apply_residual_connection_post_layernorm", "quantization_bit", "pre_seq_len"}) {
    if (c.is_set(key)) throw c.error(key, "is not supported");
  }
  for (const char* key : {"rmsnorm", "post_layer_norm"}) {
    if (!c.get(key, true)) throw c.error(key, "is not supported");
  }
  // Only its name tells ChatGLM2, whose code divides positions by the ratio, from the later ones.
  if (c.positive("rope_ratio", 1) != 1 &&
      c.get<std::string>("_name_or_path", "").find("chatglm2") != std::string::npos) {
    throw c.error("rope_ratio", "has another meaning in ChatGLM2, which is not supported");
  }
}

Decoder glm_decoder(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 13696, "num_hidden_layers": 40,
      "num_attention_heads": 32, "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 131072,
      "rms_norm_eps": 1.5625e-7, "attention_bias": true, "partial_rotary_factor": 0.5})");
  d.full.rope.may_be_partial = d.sliding.rope.may_be_partial = true;
  d.rotates_adjacent_pairs = true;
  d.output_bias = Bias::kNo;
  return d;
}

}  // namespace

ModelFacts chatglm(const Config& config, const Scope& root) {
  check_chatglm_switches(config);
  const size_t width = config.count("hidden_size", 4096);
  const size_t heads = config.count("num_attention_heads", 32);
  const size_t kv_heads = config.count("multi_query_group_num", 1);
  const size_t head_dim = check_head_dim(config, "kv_channels", config.count("kv_channels", 128));
  if (!config.is_set("multi_query_attention")) throw config.error("multi_query_attention", "must be true");
  if (heads % kv_heads != 0) throw config.error("multi_query_group_num", "must divide num_attention_heads");
  if (head_dim % 4 != 0) throw config.error("kv_channels", "must be a multiple of 4");
  const float epsilon = config.get("layernorm_epsilon", 1e-5);
  const Bias bias{config.get("add_bias_linear", false)};
  const Bias projection_bias{bias == Bias::kYes || config.get("add_qkv_bias", false)};

  const Scope model = root / "transformer";
  const Vocabulary vocabulary{config.count("padded_vocab_size", 65024), model / "embedding.word_embeddings",
                              model / "output_layer", false};
  root.builder->ignore("rotary_pos_emb.inv_freq");

  Value x = vocabulary.embed(width);
  const Value angles = sinusoids(model, plain_rope(10000 * config.positive("rope_ratio", 1), head_dim / 2));
  const RopeLayout rotation{.head_dim = head_dim, .adjacent = true};
  for (size_t i = 0; i < config.count("num_layers", 28); ++i) {
    const Scope layer = model / "encoder.layers" / i;
    Value h = rms_norm(x, layer / "input_layernorm", epsilon);
    h = linear(h, layer / "self_attention.query_key_value", (heads + 2 * kv_heads) * head_dim, projection_bias);
    auto [q, k, v] = split_projections(h, heads * head_dim);
    q = rotate(q, angles, rotation);
    k = rotate(k, angles, rotation);
    x = x + linear(attend(q, k, v, {head_dim}), layer / "self_attention.dense", width, bias);

    h = rms_norm(x, layer / "post_attention_layernorm", epsilon);
    h = linear(h, layer / "mlp.dense_h_to_4h", 2 * config.count("ffn_hidden_size", 13696), bias);
    x = x + linear(activate_halves(Activation::kSilu, h), layer / "mlp.dense_4h_to_h", width, bias);
  }
  output(kLogits, vocabulary.logits(rms_norm(x, model / "encoder.final_layernorm", epsilon)));
  const size_t positions = config.count("seq_length", 2048);
  // Only its own code says that an answer ends where the next role begins.
  return {.vocabulary = vocabulary.size,
          .context = positions,
          .longest_context = positions,
          .settings = with_defaults(config, R"({"ending_tokens": ["<|user|>", "<|observation|>"]})")};
}

ModelFacts glm(const Config& config, const Scope& root) {
  Decoder d = glm_decoder(config, root);
  return d.stack({}, [&](const Scope& layer, size_t, Value x) { return d.fused_mlp(layer / "mlp", x); });
}

ModelFacts glm4(const Config& config, const Scope& root) {
  Decoder d = glm_decoder(config, root);
  return d.stack(
      [&](const Scope& layer, size_t index, Value x) {
        return d.norm(d.self_attention(layer / "self_attn", index, x), layer / "post_self_attn_layernorm");
      },
      [&](const Scope& layer, size_t, Value x) {
        return d.norm(d.fused_mlp(layer / "mlp", x), layer / "post_mlp_layernorm");
      });
}

}  // namespace pintpot
