// BART; and M2M100 and NLLB, which are BART with pre-norm layers and sinusoidal positions.
#include <cmath>

#include "models/family.h"
#include "models/layers/vocabulary.h"
#include "models/settings.h"
#include "ops/rope.h"

namespace pintpot {
namespace {

constexpr float kBartEpsilon = 1e-5F;

enum class Variant { kBart, kM2M100 };

struct BartSettings {
  BartSettings(const Config& c, Variant variant)
      : is_bart(variant == Variant::kBart),
        vocab_size(c.count("vocab_size", is_bart ? 50265 : 128112)),
        d_model(c.count("d_model", 1024)),
        positions(c.count("max_position_embeddings", 1024)),
        padding(read_token(c, "pad_token_id", 1, vocab_size)),
        embedding_scale(c.get("scale_embedding", !is_bart) ? std::sqrt(d_model) : 1),
        dropout(read_dropout(c, "dropout", 0.1)),
        attention_dropout(read_dropout(c, "attention_dropout", is_bart ? 0 : 0.1)),
        activation_dropout(read_dropout(c, "activation_dropout", 0)),
        activation(read_activation(c, "activation_function",
                                   c.get<std::string>("activation_function", is_bart ? "gelu" : "relu"))) {}

  bool is_bart;
  size_t vocab_size, d_model, positions;
  int32_t padding;
  float embedding_scale, dropout, attention_dropout, activation_dropout;
  Activation activation;
};

Value sinusoids(const Scope& scope, const BartSettings& s, Rows rows) {
  op::Sinusoids waves{
      .first_position = static_cast<size_t>(s.padding) + 1, .sines_first = true, .blank_token = s.padding};
  const size_t half = s.d_model / 2;
  const auto step = static_cast<float>(-std::log(10000.0) / (half - 1));
  for (size_t i = 0; i < half; ++i) waves.frequencies.push_back(std::exp(static_cast<float>(i) * step));
  return sinusoids(scope, std::move(waves), rows);
}

Value attention(const Scope& module, const BartSettings& s, size_t head_dim, Value x, Value context) {
  const Value q = linear(x, module / "q_proj", x.width, Bias::kYes);
  const Value k = linear(context, module / "k_proj", x.width, Bias::kYes);
  const Value v = linear(context, module / "v_proj", x.width, Bias::kYes);
  return linear(dropout(attend(q, k, v, {.head_dim = head_dim}), s.attention_dropout), module / "out_proj", x.width,
                Bias::kYes);
}

/// Builds the encoder or, given the encoder's output, the decoder.
Value stack(const Config& c, const Scope& model, const Scope& table, const BartSettings& s,
            std::optional<Value> encoded) {
  const std::string name = encoded ? "decoder" : "encoder";
  const Scope scope = model / name;
  const Rows rows = encoded ? Rows::kAll : Rows::kSource;
  const std::string heads_key = name + "_attention_heads";
  if (s.d_model % c.count(heads_key, 16) != 0) throw c.error(heads_key, "must divide d_model");
  const size_t head_dim = check_head_dim(c, heads_key, s.d_model / c.count(heads_key, 16));

  Value x = scaled(embed(scope / "embed_tokens", table, s.vocab_size, s.d_model, rows), s.embedding_scale);
  x = x + (s.is_bart ? embed_positions(scope / "embed_positions", s.positions, 2, s.d_model, rows)
                     : sinusoids(scope, s, rows));
  if (s.is_bart) x = layer_norm(x, scope / "layernorm_embedding", kBartEpsilon);
  x = dropout(x, s.dropout);
  for (size_t i = 0; i < c.count(name + "_layers", 12); ++i) {
    const Scope layer = scope / "layers" / i;
    const auto add_residual = [&](const char* norm, const auto& branch) {
      x = s.is_bart ? layer_norm(x + dropout(branch(x), s.dropout), layer / norm, kBartEpsilon)
                    : x + dropout(branch(layer_norm(x, layer / norm, kBartEpsilon)), s.dropout);
    };
    add_residual("self_attn_layer_norm", [&](Value h) { return attention(layer / "self_attn", s, head_dim, h, h); });
    if (encoded) {
      add_residual("encoder_attn_layer_norm",
                   [&](Value h) { return attention(layer / "encoder_attn", s, head_dim, h, *encoded); });
    }
    add_residual("final_layer_norm", [&](Value h) {
      h = activate(s.activation, linear(h, layer / "fc1", c.count(name + "_ffn_dim", 4096), Bias::kYes));
      return linear(dropout(h, s.activation_dropout), layer / "fc2", s.d_model, Bias::kYes);
    });
  }
  return s.is_bart ? x : layer_norm(x, scope / "layer_norm", kBartEpsilon);
}

ModelFacts sequence_to_sequence(const Config& config, const Scope& root, Variant variant) {
  const BartSettings s(config, variant);
  for (const char* name : {"coder.version", "embed_positions.weights", "embed_positions._float_tensor"}) {
    root.builder->ignore(name);
  }
  const Scope model = root.has("encoder.layers.0.fc1.weight") ? root : root / "model";
  const SharedTables tables(config, root, model);
  const Value encoded = stack(config, model, tables.encoder, s, std::nullopt);
  const Value logits =
      tied_linear(stack(config, model, tables.decoder, s, encoded), root / "lm_head", tables.head, s.vocab_size);
  output(kLogits, s.is_bart && root.has("final_logits_bias") ? add_row(logits, root / "final_logits_bias") : logits);
  return {.vocabulary = s.vocab_size,
          .context = s.positions,
          .longest_context = s.positions,
          .decoder_start = read_token(config, "decoder_start_token_id", 2, s.vocab_size),
          .padding = s.padding,
          .padding_shifts_positions = !s.is_bart};
}

ModelFacts bart(const Config& config, const Scope& root) { return sequence_to_sequence(config, root, Variant::kBart); }

ModelFacts m2m_100(const Config& config, const Scope& root) {
  return sequence_to_sequence(config, root, Variant::kM2M100);
}

}  // namespace

Families bart_families() {
  return {{.model_types = {"bart"}, .build = bart, .tokenizer = {"BartTokenizer"}},
          {.model_types = {"m2m_100"}, .build = m2m_100, .tokenizer = {"M2M100Tokenizer"}}};
}

}  // namespace pintpot
