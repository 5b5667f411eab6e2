// GPT-2: learned positions, LayerNorms, and matrices stored as [inputs, outputs].
#include <cmath>

#include "models/layers/attention.h"
#include "models/settings.h"

namespace pintpot {
namespace {

ModelFacts gpt2(const Config& config, const Scope& root) {
  const size_t width = config.count("n_embd", 768);
  const size_t heads = config.count("n_head", 12);
  const size_t positions = config.count("n_positions", 1024);
  if (width % heads != 0) throw config.error("n_head", "must divide n_embd");
  const size_t head_dim = check_head_dim(config, "n_head", width / heads);
  const float epsilon = config.get("layer_norm_epsilon", 1e-5);
  const Activation activation =
      read_activation(config, "activation_function", config.get<std::string>("activation_function", "gelu_new"));
  const float scale = config.get("scale_attn_weights", true) ? 1 / std::sqrt(head_dim) : 1;
  const bool scales_by_depth = config.get("scale_attn_by_inverse_layer_idx", false);
  const float residual_dropout = read_dropout(config, "resid_pdrop", 0.1);

  const Scope model = root.has("wpe.weight") ? root : root / "transformer";
  const Vocabulary vocabulary{config.count("vocab_size", 50257), model / "wte", root / "lm_head",
                              config.get("tie_word_embeddings", true)};
  // Old files hold the causal mask.
  root.builder->ignore(".attn.bias");
  root.builder->ignore(".attn.masked_bias");

  Value x = vocabulary.embed(width);
  x = dropout(x + embed_positions(model / "wpe", positions, 0, width, Rows::kAll),
              read_dropout(config, "embd_pdrop", 0.1));
  for (size_t i = 0; i < config.count("n_layer", 12); ++i) {
    const Scope layer = model / "h" / i;
    Value h = layer_norm(x, layer / "ln_1", epsilon);
    const auto [q, k, v] = split_qkv(conv1d(h, layer / "attn.c_attn", 3 * width), width);
    h = attend(q, k, v, {.head_dim = head_dim, .scale = scales_by_depth ? scale / (i + 1) : scale});
    h = dropout(h, read_dropout(config, "attn_pdrop", 0.1));
    x = x + dropout(conv1d(h, layer / "attn.c_proj", width), residual_dropout);

    h = conv1d(layer_norm(x, layer / "ln_2", epsilon), layer / "mlp.c_fc", config.count("n_inner", 4 * width));
    x = x + dropout(conv1d(activate(activation, h), layer / "mlp.c_proj", width), residual_dropout);
  }
  output(kLogits, vocabulary.logits(layer_norm(x, model / "ln_f", epsilon)));
  return {vocabulary.size, positions, positions};
}

}  // namespace

Families gpt2_families() {
  return {{.model_types = {"gpt2"},
           .build = gpt2,
           .tokenizer = {"GPT2Tokenizer"},
           .modules = {.base_prefix = "transformer.", .has_padding_index = false, .has_conv1d = true}}};
}

}  // namespace pintpot
