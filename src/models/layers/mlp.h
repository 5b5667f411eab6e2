#pragma once

#include "graph/experts.h"
#include "models/layers/decoder.h"

// Dense MLPs and mixtures of experts.
namespace pintpot {

/// down_proj(activation(gate_proj(x)) * up_proj(x))
Value gated_mlp(Value x, const Scope& module, size_t width, Activation activation, Bias bias = Bias::kNo);

/// The same as a layer's `mlp`, of the config's `intermediate_size`.
Sublayer gated_mlp(const Decoder& d, Bias bias = Bias::kNo);

/// activation(gate) * up, from the output of a fused projection.
Value activate_halves(Activation activation, Value gate_and_up);

/// A layer's `mlp` with gate_up_proj and down_proj.
Sublayer fused_mlp(const Decoder& d);

/// Reads the experts' settings. Their number is `num_local_experts` or else `num_experts`, so a family's defaults
/// must use the second key.
ExpertSet read_experts(const Decoder& d, std::string_view width_key,
                       std::string_view top_k_key = "num_experts_per_tok");

/// A module with the router `gate` and its `experts`. With `normalizes`, the top-k routing weights sum to 1.
Value mixture_of_experts(Value x, const Scope& module, const ExpertSet& experts, bool normalizes);

/// A mixture of experts as each layer's `mlp`, except where `decoder_sparse_step` and `mlp_only_layers` keep it dense.
/// With a `shared_width`, every token also goes through a gated `shared_expert`.
Sublayer sparse_mlp(const Decoder& d, bool normalizes, size_t shared_width = 0);

}  // namespace pintpot
