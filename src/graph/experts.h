#pragma once

#include <vector>

#include "graph/graph.h"
#include "ops/experts.h"

namespace pintpot {

class GraphBuilder;
struct Scope;
struct Value;

/// The matrices of all of a graph's experts, and their biases if asked.
std::vector<WeightId> expert_weights(const Graph& graph, bool with_biases);

/// A router's logits. Its weight counts as a bare tensor, which is neither quantized nor tuned.
Value router_logits(Value x, const Scope& module, size_t experts);

/// The softmax of the logits, with zeros for all but the largest `chosen`, which add up to 1 if it `normalizes`.
Value route(Value logits, size_t chosen, bool normalizes);

/// The sum of the experts' results, each times its share. `set` comes without its matmuls, which are found under
/// `module`: as gate_proj, up_proj and down_proj or w1, w3 and w2 of each expert, or as the stacks gate_up_proj and
/// down_proj. Those of a clamped gate have biases, and are input-major stacks or the lists gate_up_projs and
/// down_projs.
Value mix_experts(Value x, Value shares, const Scope& module, ExpertSet set);

/// x * sigmoid(gate), where the gate has one column.
Value gate_rows(Value x, Value gate);

/// x times a bare tensor that has a value for each column.
Value scale_columns(Value x, const Scope& tensor);

}  // namespace pintpot
