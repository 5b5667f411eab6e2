// T5, flan-t5 and mT5.
#include <cmath>

#include "models/family.h"
#include "models/layers/vocabulary.h"
#include "models/settings.h"

namespace pintpot {
namespace {

/// What an absent key means, which differs between the families.
struct Defaults {
  size_t vocab_size, d_ff, num_layers, num_heads;
  std::string feed_forward_proj;
};

struct T5Settings {
  T5Settings(const Config& c, const Defaults& defaults)
      : vocab_size(c.count("vocab_size", defaults.vocab_size)),
        d_model(c.count("d_model", 512)),
        d_kv(check_head_dim(c, "d_kv", c.count("d_kv", 64))),
        d_ff(c.count("d_ff", defaults.d_ff)),
        encoder_layers(c.count("num_layers", defaults.num_layers)),
        decoder_layers(c.count("num_decoder_layers", encoder_layers)),
        heads(c.count("num_heads", defaults.num_heads)),
        buckets(c.count("relative_attention_num_buckets", 32)),
        max_distance(c.count("relative_attention_max_distance", 128)),
        epsilon(c.get("layer_norm_epsilon", 1e-6)),
        dropout(read_dropout(c, "dropout_rate", 0.1)) {
    const auto kind = c.get("feed_forward_proj", defaults.feed_forward_proj);
    const std::string implied = kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.find('-') + 1);
    is_gated = c.get("is_gated_act", kind.starts_with("gated-"));
    activation = read_activation(c, c.has("dense_act_fn") ? "dense_act_fn" : "feed_forward_proj",
                                 c.get("dense_act_fn", implied));
    if (buckets < 4 || buckets / 2 >= max_distance || max_distance > 65536) {
      throw c.error("relative_attention_max_distance", "must be above half the buckets and at most 65536");
    }
  }

  size_t vocab_size, d_model, d_kv, d_ff, encoder_layers, decoder_layers, heads, buckets, max_distance;
  float epsilon, dropout;
  bool is_gated;
  Activation activation;
};

/// Near keys have a bucket each, and farther ones share buckets that widen logarithmically.
Value position_bias(const Scope& stack, const T5Settings& s, Rows rows) {
  const size_t buckets = rows == Rows::kSource ? s.buckets / 2 : s.buckets;
  const size_t exact = buckets / 2;
  const auto bucket_of = [&](int64_t key_minus_query) {
    const bool is_later = key_minus_query > 0;
    if (is_later && rows != Rows::kSource) return size_t{0};
    const size_t distance = std::abs(key_minus_query);
    // In f32, like transformers: some distances lie right on a bucket's edge.
    const float depth = std::log(static_cast<float>(distance) / exact) /
                        static_cast<float>(std::log(static_cast<double>(s.max_distance) / exact));
    const size_t bucket =
        distance < exact ? distance : std::min(buckets - 1, exact + static_cast<size_t>(depth * (buckets - exact)));
    return bucket + (is_later ? buckets : 0);
  };
  return relative_bias(stack / "block.0.layer.0.SelfAttention.relative_attention_bias", s.buckets, s.heads,
                       s.max_distance, bucket_of);
}

Value attention(const Scope& module, const T5Settings& s, Value x, Value context, std::optional<Value> bias) {
  const Value q = linear(x, module / "q", s.heads * s.d_kv);
  const Value k = linear(context, module / "k", q.width);
  const Value v = linear(context, module / "v", q.width);
  const Value h = dropout(attend(q, k, v, {.head_dim = s.d_kv, .scale = 1, .bias = bias}), s.dropout);
  return dropout(linear(h, module / "o", s.d_model), s.dropout);
}

Value feed_forward(const Scope& module, const T5Settings& s, Value x) {
  const Value gate = linear(x, module / (s.is_gated ? "wi_0" : "wi"), s.d_ff);
  const auto up = s.is_gated ? std::optional(linear(x, module / "wi_1", s.d_ff)) : std::nullopt;
  const Value h = beyond_f16(dropout(activate(s.activation, gate, up), s.dropout));
  return dropout(linear(h, module / "wo", s.d_model), s.dropout);
}

/// Builds the encoder or, given the encoder's output, the decoder.
Value stack(const Scope& scope, const Scope& table, const T5Settings& s, std::optional<Value> encoded) {
  const Rows rows = encoded ? Rows::kAll : Rows::kSource;
  Value x = dropout(embed(scope / "embed_tokens", table, s.vocab_size, s.d_model, rows), s.dropout);
  const Value bias = position_bias(scope, s, rows);
  for (size_t i = 0; i < (encoded ? s.decoder_layers : s.encoder_layers); ++i) {
    const Scope layers = scope / "block" / i / "layer";
    const auto normed = [&](size_t layer) { return rms_norm(x, layers / layer / "layer_norm", s.epsilon); };
    const Value h = normed(0);
    x = x + attention(layers / "0.SelfAttention", s, h, h, bias);
    if (encoded) x = x + attention(layers / "1.EncDecAttention", s, normed(1), *encoded, std::nullopt);
    const size_t last = encoded ? 2 : 1;
    x = x + feed_forward(layers / last / "DenseReluDense", s, normed(last));
  }
  return dropout(rms_norm(x, scope / "final_layer_norm", s.epsilon), s.dropout);
}

ModelFacts text_to_text(const Config& config, const Scope& root, const Defaults& defaults, bool scales_output) {
  const T5Settings s(config, defaults);
  root.builder->ignore("decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight");
  const SharedTables tables(config, root, root);
  const Value encoded = stack(root / "encoder", tables.encoder, s, std::nullopt);
  const Value decoded = stack(root / "decoder", tables.decoder, s, encoded);
  output(kLogits, tied_linear(scaled(decoded, scales_output ? 1 / std::sqrt(s.d_model) : 1), root / "lm_head",
                              tables.head, s.vocab_size));
  // Relative positions set no limit of their own.
  constexpr size_t kContext = 65536;
  return {.vocabulary = s.vocab_size,
          .context = kContext,
          .longest_context = kContext,
          .usual_length = config.count("n_positions", 512),
          .decoder_start = read_token(config, "decoder_start_token_id", 0, s.vocab_size),
          .padding = read_token(config, "pad_token_id", 0, s.vocab_size)};
}

ModelFacts t5(const Config& config, const Scope& root) {
  // The first T5s were tied and scaled, later ones neither; transformers 5 saves them all as tied.
  const bool scales_output = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", true));
  return text_to_text(config, root, {32128, 2048, 6, 8, "relu"}, scales_output);
}

ModelFacts mt5(const Config& config, const Scope& root) {
  return text_to_text(config, root, {250112, 1024, 8, 6, "gated-gelu"}, false);
}

}  // namespace

Families t5_families() {
  using enum OlderSpellings::StoredHead;
  return {{.model_types = {"t5"},
           .build = t5,
           .tokenizer = {"T5Tokenizer"},
           .modules = {.base_prefix = "", .has_padding_index = false, .tie_scales_output = true},
           .older_spellings = {.stored_head = kUntiesIfUnscaled}},
          {.model_types = {"mt5"},
           .build = mt5,
           .tokenizer = {"T5Tokenizer"},
           .modules = {.base_prefix = "", .has_padding_index = false},
           .older_spellings = {.stored_head = kUnties}}};
}

}  // namespace pintpot
