// Llama 1 to 3, and Mistral, which adds a sliding window.
#include "models/family.h"
#include "models/rope.h"
#include "models/settings.h"

namespace pintpot {
namespace {

constexpr size_t kNoWindow = SIZE_MAX;

/// What an absent key means, which differs between the families.
struct Defaults {
  size_t intermediate_size;
  std::optional<size_t> num_key_value_heads;
  size_t max_position_embeddings;
};

struct Settings {
  Settings(const Config& c, const Defaults& defaults)
      : vocab_size(c.count("vocab_size", 32000)),
        hidden_size(c.count("hidden_size", 4096)),
        intermediate_size(c.count("intermediate_size", defaults.intermediate_size)),
        layers(c.count("num_hidden_layers", 32)),
        heads(c.count("num_attention_heads", 32)),
        kv_heads(c.count("num_key_value_heads",
                         c.has("num_key_value_heads") ? heads : defaults.num_key_value_heads.value_or(heads))),
        head_dim(check_head_dim(c, "head_dim", c.count("head_dim", hidden_size / heads))),
        positions(c.count("max_position_embeddings", defaults.max_position_embeddings)),
        epsilon(c.get("rms_norm_eps", 1e-6)),
        attention_bias{c.get("attention_bias", false)},
        mlp_bias{c.get("mlp_bias", false)},
        activation(read_activation(c, "hidden_act", c.get<std::string>("hidden_act", "silu"))),
        tied(c.get("tie_word_embeddings", false)) {
    if (heads % kv_heads != 0) throw c.error("num_key_value_heads", "must divide num_attention_heads");
  }

  size_t vocab_size, hidden_size, intermediate_size, layers, heads, kv_heads, head_dim, positions;
  float epsilon;
  Bias attention_bias, mlp_bias;
  cpu::Activation activation;
  bool tied;
};

Value decoder_layer(const Scope& layer, const Settings& s, Value x, Value angles, size_t window) {
  const Scope attention = layer / "self_attn";
  Value h = rms_norm(x, layer / "input_layernorm", s.epsilon);
  const Value q = rotate(linear(h, attention / "q_proj", s.heads * s.head_dim, s.attention_bias), angles);
  const Value k = rotate(linear(h, attention / "k_proj", s.kv_heads * s.head_dim, s.attention_bias), angles);
  const Value v = linear(h, attention / "v_proj", s.kv_heads * s.head_dim, s.attention_bias);
  x = x + linear(attend(q, k, v, {s.head_dim, window}), attention / "o_proj", s.hidden_size, s.attention_bias);

  const Scope mlp = layer / "mlp";
  h = rms_norm(x, layer / "post_attention_layernorm", s.epsilon);
  const Value gate = linear(h, mlp / "gate_proj", s.intermediate_size, s.mlp_bias);
  const Value up = linear(h, mlp / "up_proj", s.intermediate_size, s.mlp_bias);
  return x + linear(activate(s.activation, gate, up), mlp / "down_proj", s.hidden_size, s.mlp_bias);
}

ModelFacts decoder(const Config& config, const Scope& root, const Defaults& defaults, size_t window) {
  const Settings s(config, defaults);
  const Rope rope = read_rope(config, s.head_dim, s.positions);
  const auto layer_types = config.get<std::vector<std::string>>("layer_types", {});
  if (!layer_types.empty() && layer_types.size() != s.layers) {
    throw config.error("layer_types", "must name every layer");
  }
  root.builder->ignore("rotary_emb.inv_freq");

  const Scope model = root.has("norm.weight") ? root : root / "model";
  const Scope table = model / "embed_tokens";
  const Scope head = root / "lm_head";
  // The flag can be stale, so a matrix that is stored always serves its own role.
  const auto owner = [&](const Scope& own, const Scope& other) {
    return s.tied && !own.has("weight") && other.has("weight") ? other : own;
  };

  Value x = embed(table, owner(table, head), s.vocab_size, s.hidden_size);
  const Value angles = sinusoids(model, rope.angles);
  for (size_t i = 0; i < s.layers; ++i) {
    const bool sees_all = !layer_types.empty() && layer_types[i] == "full_attention";
    x = decoder_layer(model / "layers" / i, s, x, angles, sees_all ? kNoWindow : window);
  }
  tied_linear(rms_norm(x, model / "norm", s.epsilon), head, owner(head, table), s.vocab_size);
  return {s.vocab_size, s.positions, rope.reach};
}

}  // namespace

ModelFacts llama(const Config& config, const Scope& root) {
  return decoder(config, root, {11008, std::nullopt, 2048}, kNoWindow);
}

ModelFacts mistral(const Config& config, const Scope& root) {
  const size_t window = config.count("sliding_window", config.has("sliding_window") ? kNoWindow : 4096);
  return decoder(config, root, {14336, 8, 131072}, window);
}

}  // namespace pintpot
