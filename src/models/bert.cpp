// BERT, DistilBERT, RoBERTa and XLM-R: post-norm encoders with learned positions, which end in their hidden states.
#include "models/family.h"
#include "models/settings.h"

namespace pintpot {
namespace {

/// DistilBERT is BERT under other names: those of its settings, and those of a layer's modules.
struct BertNames {
  std::string_view width, layer_count, heads, mlp_width, activation;
  std::string_view layers, query, key, value, attention_output, attention_norm, up, down, mlp_norm;
};

constexpr BertNames kBertNames{.width = "hidden_size",
                               .layer_count = "num_hidden_layers",
                               .heads = "num_attention_heads",
                               .mlp_width = "intermediate_size",
                               .activation = "hidden_act",
                               .layers = "encoder.layer",
                               .query = "attention.self.query",
                               .key = "attention.self.key",
                               .value = "attention.self.value",
                               .attention_output = "attention.output.dense",
                               .attention_norm = "attention.output.LayerNorm",
                               .up = "intermediate.dense",
                               .down = "output.dense",
                               .mlp_norm = "output.LayerNorm"};

constexpr BertNames kDistilBertNames{.width = "dim",
                                     .layer_count = "n_layers",
                                     .heads = "n_heads",
                                     .mlp_width = "hidden_dim",
                                     .activation = "activation",
                                     .layers = "transformer.layer",
                                     .query = "attention.q_lin",
                                     .key = "attention.k_lin",
                                     .value = "attention.v_lin",
                                     .attention_output = "attention.out_lin",
                                     .attention_norm = "sa_layer_norm",
                                     .up = "ffn.lin1",
                                     .down = "ffn.lin2",
                                     .mlp_norm = "output_layer_norm"};

/// The oldest checkpoints keep TensorFlow's names for a norm's tensors.
Value bert_norm(Value x, const Scope& module, float epsilon) {
  return module.has("gamma") ? layer_norm(x, module, epsilon, "gamma", "beta") : layer_norm(x, module, epsilon);
}

ModelFacts text_encoder(const Config& c, const Scope& root, std::string_view base, const BertNames& names) {
  refuse_if_set(c, {"is_decoder", "add_cross_attention", "pruned_heads"});
  if (c.get<std::string>("position_embedding_type", "absolute") != "absolute") {
    throw c.error("position_embedding_type", "is not supported");
  }
  const Scope model = root.has("embeddings.word_embeddings.weight") ? root : root / base;
  // The heads that a model was trained with come after its hidden states.
  for (const char* head : {"cls", "lm_head", "vocab_transform", "vocab_layer_norm", "vocab_projector", "classifier",
                           "pre_classifier", "qa_outputs"}) {
    root.builder->ignore(root / head);
  }
  root.builder->ignore(model / "pooler");
  for (const char* buffer : {"embeddings.position_ids", "embeddings.token_type_ids"}) root.builder->ignore(buffer);

  const bool is_roberta = base == "roberta";
  const size_t width = c.count(names.width, 768);
  const size_t vocabulary = c.count("vocab_size", is_roberta ? 50265 : 30522);
  const size_t positions = c.count("max_position_embeddings", 512);
  const auto epsilon = static_cast<float>(c.positive("layer_norm_eps", 1e-12));
  const Activation activation = read_activation(c, names.activation, c.get<std::string>(names.activation, "gelu"));
  if (width % c.count(names.heads, 12) != 0) throw c.error(names.heads, std::format("must divide {}", names.width));
  const size_t head_dim = check_head_dim(c, names.heads, width / c.count(names.heads, 12));
  // RoBERTa counts positions from after its padding token's id.
  const int32_t padding = is_roberta ? read_token(c, "pad_token_id", 1, vocabulary) : -1;
  if (positions <= padding + 1U) throw c.error("max_position_embeddings", "leaves no position for a token");

  const Scope tables = model / "embeddings";
  const auto ids = [&](std::string_view name) { return input(model, name, DType::kI32, 1, Rows::kSource); };
  Value x = embed(tables / "word_embeddings", tables / "word_embeddings", vocabulary, width, Rows::kSource);
  if (base != "distilbert") {
    x = x + embed(ids(kTokenTypes), tables / "token_type_embeddings", c.count("type_vocab_size", 2), width);
  }
  x = x + embed(ids(kPositions), tables / "position_embeddings", positions, width);
  x = bert_norm(x, tables / "LayerNorm", epsilon);

  for (size_t i = 0; i < c.count(names.layer_count, base == "distilbert" ? 6 : 12); ++i) {
    const Scope layer = model / names.layers / i;
    const Value q = linear(x, layer / names.query, width, Bias::kYes);
    const Value k = linear(x, layer / names.key, width, Bias::kYes);
    const Value v = linear(x, layer / names.value, width, Bias::kYes);
    const Value attended = attend(q, k, v, {.head_dim = head_dim});
    x = bert_norm(x + linear(attended, layer / names.attention_output, width, Bias::kYes), layer / names.attention_norm,
                  epsilon);
    const Value wide = activate(activation, linear(x, layer / names.up, c.count(names.mlp_width, 3072), Bias::kYes));
    x = bert_norm(x + linear(wide, layer / names.down, width, Bias::kYes), layer / names.mlp_norm, epsilon);
  }
  output(kHiddenStates, x);
  const size_t context = positions - (padding + 1);
  return {.vocabulary = vocabulary, .context = context, .longest_context = context, .position_padding = padding};
}

ModelFacts bert(const Config& config, const Scope& root) { return text_encoder(config, root, "bert", kBertNames); }

ModelFacts roberta(const Config& config, const Scope& root) {
  return text_encoder(config, root, "roberta", kBertNames);
}

ModelFacts distilbert(const Config& config, const Scope& root) {
  return text_encoder(config, root, "distilbert", kDistilBertNames);
}

}  // namespace

Families bert_families() {
  constexpr ModelKind kKind = ModelKind::kTextEncoder;
  return {{.model_types = {"bert"}, .build = bert, .kind = kKind, .tokenizer = {"BertTokenizer"}},
          {.model_types = {"distilbert"}, .build = distilbert, .kind = kKind, .tokenizer = {"BertTokenizer"}},
          {.model_types = {"roberta"}, .build = roberta, .kind = kKind, .tokenizer = {"RobertaTokenizer"}},
          {.model_types = {"xlm-roberta"}, .build = roberta, .kind = kKind, .tokenizer = {"XLMRobertaTokenizer"}}};
}

}  // namespace pintpot
