// GLM, whose RoPE rotates adjacent pairs in the first half of each head. ChatGLM2, ChatGLM3 and the first GLM-4 have
// the tensor names of their own code, and later releases those of transformers. GLM-4-0414 adds post-norms.
#include "models/layers/attention.h"
#include "models/layers/mlp.h"
#include "models/settings.h"

namespace pintpot {
namespace {

void check_chatglm_switches(const Config& c) {
  refuse_if_set(c, {"apply_residual_connection_post_layernorm", "quantization_bit", "pre_seq_len"});
  for (const char* key : {"rmsnorm", "post_layer_norm"}) {
    if (!c.get(key, true)) throw c.error(key, "is not supported");
  }
  // Only its name tells ChatGLM2, whose code divides positions by the ratio, from the later ones.
  if (c.positive("rope_ratio", 1) != 1 &&
      c.get<std::string>("_name_or_path", "").find("chatglm2") != std::string::npos) {
    throw c.error("rope_ratio", "has another meaning in ChatGLM2, which is not supported");
  }
}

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
    auto [q, k, v] = split_qkv(h, heads * head_dim);
    q = rotate(q, angles, rotation);
    k = rotate(k, angles, rotation);
    x = x + linear(attend(q, k, v, {head_dim}), layer / "self_attention.dense", width, bias);

    h = rms_norm(x, layer / "post_attention_layernorm", epsilon);
    h = linear(h, layer / "mlp.dense_h_to_4h", 2 * config.count("ffn_hidden_size", 13696), bias);
    x = x + linear(activate_halves(Activation::kSilu, h), layer / "mlp.dense_4h_to_h", width, bias);
  }
  output(kLogits, vocabulary.logits(rms_norm(x, model / "encoder.final_layernorm", epsilon)));
  const size_t positions = config.count("seq_length", 2048);
  return {.vocabulary = vocabulary.size, .context = positions, .longest_context = positions, .settings = config};
}

constexpr std::string_view kGlmDefaults = R"({
    "vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 13696, "num_hidden_layers": 40,
    "num_attention_heads": 32, "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 131072,
    "rms_norm_eps": 1.5625e-7, "attention_bias": true, "partial_rotary_factor": 0.5})";

Sublayer glm_attention(Decoder& d) {
  return self_attention(d, {.rope = {.may_be_partial = true, .adjacent_pairs = true}}, {.output_bias = Bias::kNo});
}

ModelFacts glm(const Config& config, const Scope& root) {
  Decoder d(config, root, kGlmDefaults);
  return d.stack(glm_attention(d), fused_mlp(d));
}

ModelFacts glm4(const Config& config, const Scope& root) {
  Decoder d(config, root, kGlmDefaults);
  const auto then_norm = [&](const Sublayer& sublayer, const char* norm) {
    return
        [&d, sublayer, norm](const DecoderLayer& layer, Value x) { return d.norm(sublayer(layer, x), layer / norm); };
  };
  return d.stack(then_norm(glm_attention(d), "post_self_attn_layernorm"),
                 then_norm(fused_mlp(d), "post_mlp_layernorm"));
}

}  // namespace

Families glm_families() {
  const CallFormat calls{.signs = {{"<|observation|>"}, {"metadata", "[gMASK]"}},
                         .place = CallFormat::Place::kMessageEach,
                         .key = "metadata",
                         .result_role = "observation"};
  // Only ChatGLM's own code says that an answer ends where the next role begins.
  return {{.model_types = {"chatglm"},
           .build = chatglm,
           .tokenizer = {"ChatGLMTokenizer"},
           .chat = {.end_tokens = {"<|user|>", "<|observation|>"}, .call_formats = {calls}}},
          {.model_types = {"glm"}, .build = glm, .tokenizer = {.ignores_named_class = true}},
          {.model_types = {"glm4"},
           .build = glm4,
           .tokenizer = {.ignores_named_class = true},
           .chat = {.inner_tokens = {"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"}}}};
}

}  // namespace pintpot
