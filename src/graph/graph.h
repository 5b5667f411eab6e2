#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ops/node.h"
#include "tensor/stored_matrix.h"

namespace pintpot {

/// The outputs that text jobs look for. A family gives logits, which a pass may turn into one of the other two.
constexpr std::string_view kLogits = "logits";
constexpr std::string_view kLogProbabilities = "log-probabilities";
constexpr std::string_view kRewards = "rewards";

struct Weight : StoredMatrix {
  std::string name;
  /// The family asked for it, rather than a pass.
  bool is_base = false;
  /// Set by assign_types, for the inputs of its matmuls.
  InputRounding rounding = InputRounding::kNone;
  /// For a LoRA factor, the matmul_type() of the weight that it adapts.
  std::optional<DType> adapted_type;

  /// It is rounded to int8, as are the inputs of its matmuls.
  bool int8_matmuls() const { return rounding == InputRounding::kInt8Rows; }
  /// The stored type that decides the precision of its matmuls.
  DType matmul_type() const;
};

/// A node together with its only result, which is how families and passes add one.
struct NodeSpec {
  Op op;
  std::vector<ValueId> inputs;
  size_t width;
  std::optional<WeightId> weight;
  std::string module;
  DType dtype = DType::kF32;
  Rows rows = Rows::kAll;
};

using NamedValues = std::map<std::string, ValueId, std::less<>>;

/// A computation over byte ranges in files. Nodes run in order: the forward nodes, which give the outputs, and then any
/// backward nodes. Passes may add values, but never renumber them.
struct Graph {
  std::vector<Weight> weights;
  std::vector<ValueInfo> values;
  std::vector<Node> nodes;
  /// Inputs stay in the caller's memory, so only source ops may read them. See OpTraits::is_source.
  NamedValues inputs;
  NamedValues outputs;

  ValueId add_value(const ValueInfo& value);
  /// Appends the node and returns its result, which is a new value unless `result` names one. Throws InputError if the
  /// widths do not fit the op.
  ValueId add(NodeSpec spec, ValueId result = kNoValue);
  /// Gives the node the workspace that its op needs, if any.
  void add_workspace(Node& node);

  /// The rows, width and type of a value, without its other properties.
  ValueInfo shape_of(ValueId id) const { return {values[id].rows, values[id].width, values[id].dtype}; }
  /// The index of the first backward node, or the number of nodes if there is none.
  size_t backward_start() const;
  const ValueInfo& result(const Node& node) const { return values[node.result()]; }
  /// Null for an input.
  const Node* producer(ValueId value) const;
  /// The matmul behind an output, found through the biases, caps and adapters that follow it. Null if there is none.
  const Node* head(std::string_view output = kLogits) const;

  /// Throws InputError, naming the op, if a node needs a kernel that the backend lacks.
  void require_kernels(const KernelSet& supported) const;

  /// Makes `value` the only output, and drops the nodes that it does not need.
  void keep_only(std::string_view name, ValueId value);
};

}  // namespace pintpot
