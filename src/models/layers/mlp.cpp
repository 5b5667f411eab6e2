#include "models/layers/mlp.h"

#include <algorithm>

namespace pintpot {

Value gated_mlp(Value x, const Scope& module, size_t width, Activation activation, Bias bias) {
  const Value gate = linear(x, module / "gate_proj", width, bias);
  const Value up = linear(x, module / "up_proj", width, bias);
  return linear(activate(activation, gate, up), module / "down_proj", x.width, bias);
}

Sublayer gated_mlp(const Decoder& d, Bias bias) {
  return [&d, bias](const DecoderLayer& layer, Value x) {
    return gated_mlp(x, layer / "mlp", d.config.count("intermediate_size"), d.activation, bias);
  };
}

Value activate_halves(Activation activation, Value gate_and_up) {
  const size_t width = gate_and_up.width / 2;
  const Value gate = columns(gate_and_up, 0, width);
  return activate(activation, gate, columns(gate_and_up, width, width));
}

Sublayer fused_mlp(const Decoder& d) {
  return [&d](const DecoderLayer& layer, Value x) {
    const Value gate_and_up = linear(x, layer / "mlp.gate_up_proj", 2 * d.config.count("intermediate_size"));
    return linear(activate_halves(d.activation, gate_and_up), layer / "mlp.down_proj", x.width);
  };
}

ExpertSet read_experts(const Decoder& d, std::string_view width_key, std::string_view top_k_key) {
  const Config& config = d.config;
  ExpertSet set{config.count(config.is_set("num_local_experts") ? "num_local_experts" : "num_experts"),
                config.count(top_k_key), config.count(width_key), d.activation};
  if (set.chosen > set.count) throw config.error(top_k_key, std::format("is more than the {} experts", set.count));
  return set;
}

Value mixture_of_experts(Value x, const Scope& module, const ExpertSet& experts, bool normalizes) {
  const Value weights = route(router_logits(x, module / "gate", experts.count), experts.chosen, normalizes);
  return mix_experts(x, weights, module / "experts", experts);
}

Sublayer sparse_mlp(const Decoder& d, bool normalizes, size_t shared_width) {
  const ExpertSet experts = read_experts(d, "moe_intermediate_size");
  const size_t step = d.config.count("decoder_sparse_step", 1);
  const auto dense = d.config.get<std::vector<int64_t>>("mlp_only_layers", {});
  return [=, &d](const DecoderLayer& layer, Value x) {
    if ((layer.index + 1) % step != 0 || std::ranges::count(dense, static_cast<int64_t>(layer.index)) > 0) {
      return gated_mlp(d)(layer, x);
    }
    const Value routed = mixture_of_experts(x, layer / "mlp", experts, normalizes);
    if (shared_width == 0) return routed;
    const Value shared = gated_mlp(x, layer / "mlp.shared_expert", shared_width, d.activation);
    return routed + gate_rows(shared, linear(x, layer / "mlp.shared_expert_gate", 1));
  };
}

}  // namespace pintpot
