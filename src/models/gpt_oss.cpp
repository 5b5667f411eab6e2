// gpt-oss: attention with sinks, a sliding window on every other layer, and experts with biases and a clamped gate.
#include "models/layers/attention.h"
#include "models/layers/mlp.h"

namespace pintpot {
namespace {

ModelFacts gpt_oss(const Config& config, const Scope& root) {
  Decoder d(config, root, R"({
      "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
      "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
      "rms_norm_eps": 1e-5, "attention_bias": true, "sliding_window": 128, "num_experts": 128,
      "num_experts_per_tok": 4, "rope_theta": 150000,
      "rope_parameters": {
        "rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}})");
  RopeAttention attention(d, {.window = read_window(d, 2)});
  ExpertSet experts = read_experts(d, "intermediate_size");
  experts.activation = Activation::kSilu;
  experts.clamped = {static_cast<float>(d.config.positive("swiglu_alpha", 1.702)),
                     static_cast<float>(d.config.positive("swiglu_limit", 7))};

  const auto self_attn = [&](const DecoderLayer& layer, Value x) {
    const Scope module = layer / "self_attn";
    const Qkv qkv = project_qkv(d, module, x, d.attention_bias);
    const Value h = attention(layer, qkv, stored_vector(module / "sinks", d.heads.count));
    return linear(h, module / "o_proj", d.hidden_size, d.attention_bias);
  };
  return d.stack(self_attn, [&](const DecoderLayer& layer, Value x) {
    const Scope router = layer / (layer.has("mlp.router.linear.weight") ? "mlp.router.linear" : "mlp.router");
    const Value logits = add_bias(router_logits(x, router, experts.count), router);
    return mix_experts(x, route(logits, experts.chosen, true), layer / "mlp.experts", experts);
  });
}

}  // namespace

Families gpt_oss_families() {
  return {{.model_types = {"gpt_oss"},
           .build = gpt_oss,
           .modules = {.experts = ModuleFacts::Experts::kInputMajorUnlessQuantized}}};
}

}  // namespace pintpot
