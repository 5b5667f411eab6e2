#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace pintpot {

class GraphBuilder;
struct Scope;
struct Value;

/// The same linear layer of each of a set's experts.
struct ExpertMatmul {
  size_t outputs;
  size_t inputs;
  /// One for each expert, or one that stacks them all.
  std::vector<WeightId> weights;
  /// The stack is stored as [experts, inputs, outputs].
  bool transposed = false;
  /// If such a stack is quantized, each expert's own encoding, which says where its scales start.
  std::vector<std::shared_ptr<const Encoding>> turned_encodings;
  /// None, one for each expert, or one that stacks them all.
  std::vector<WeightId> biases;

  WeightId weight_of(size_t expert) const { return weights[weights.size() == 1 ? 0 : expert]; }
  /// An expert's matrix is `outputs` rows of matrix_of(), from first_row_of() on.
  StoredMatrix matrix_of(const std::vector<Weight>& all, size_t expert) const;
  size_t first_row_of(size_t expert) const { return weights.size() == 1 && !transposed ? expert * outputs : 0; }
};

/// Gated MLPs, of which each row goes through `chosen`.
struct ExpertSet {
  size_t count;
  size_t chosen;
  /// Of each one's hidden layer.
  size_t width;
  Activation activation;
  std::optional<ClampedGate> clamped;
  /// The last one leads down. The results of the others, side by side, are the gates and the ups.
  std::vector<ExpertMatmul> products;
  /// The router's matrix, if it takes the experts' own input. It serves to guess their choice a layer early.
  std::optional<WeightId> router;

  size_t model_width() const { return products.back().outputs; }
  /// The floats that the way back needs for each row.
  size_t backward_width() const { return model_width() + 8 * width; }
  /// Of one expert.
  uint64_t elements() const { return 3 * width * model_width(); }
};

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
