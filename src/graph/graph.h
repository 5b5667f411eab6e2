#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/ops.h"
#include "graph/rows.h"
#include "tensor/stored_matrix.h"

namespace pintpot {

using ValueId = uint32_t;
using WeightId = uint32_t;

/// An operand that is left out. Kernels get an empty matrix for it.
constexpr ValueId kNoValue = UINT32_MAX;

/// The outputs that text jobs look for. A family gives logits, which a pass may turn into one of the other two.
constexpr std::string_view kLogits = "logits";
constexpr std::string_view kLogProbabilities = "log-probabilities";
constexpr std::string_view kRewards = "rewards";

struct Weight : StoredMatrix {
  std::string name;
  /// The family asked for it, rather than a pass.
  bool is_base = false;
  /// It is rounded to int8, as are the inputs of its matmuls.
  bool int8_matmuls = false;
};

/// What is kept for each parameter.
enum class Part { kValues, kGradients, kFirstMoments, kSecondMoments };
constexpr size_t kPartCount = 4;

/// Every value is a matrix. One node writes it, unless it is an input or a part of a parameter.
struct ValueInfo {
  /// A part of a parameter, which outlives the pass. It has `height` rows in every pass.
  struct ParameterPart {
    size_t index;
    Part part;
    size_t height;
  };

  Rows rows;
  size_t width;
  DType dtype = DType::kF32;
  std::optional<ParameterPart> parameter;
  /// It can exceed the range of f16, so matmuls take it in f32 instead.
  bool exceeds_f16 = false;
  /// See recompute().
  bool is_recomputed = false;
  /// The dropout that the family declares: on this value, or on the probabilities if it is an attention's result.
  float dropout_rate = 0;

  size_t height(const RowCounts& counts) const { return parameter ? parameter->height : counts.of(rows); }
};

/// A place in the model where dropout is applied. Its number is part of the hash that chooses what to drop.
struct DropoutSite {
  float rate = 0;
  uint32_t number = 0;
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  /// An op that needs a workspace has it as its second output.
  std::vector<ValueId> outputs;
  DropoutSite dropout;
  Rows rows = Rows::kAll;
  std::optional<WeightId> weight;
  /// The checkpoint's name for the module, such as "lm_head", which differs from the weight's where that is tied.
  std::string module;
  /// The index of the parameter that is trained in place of the weight.
  std::optional<size_t> parameter;
  bool is_backward = false;

  ValueId result() const { return outputs.front(); }
  bool is_matmul() const { return op.traits().weight == WeightUse::kPanels; }
  bool reads_checkpoint() const { return weight && !parameter; }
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
  /// Appends the node and returns its result, which is a new value unless `result` names one.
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

  /// Makes `value` the only output, and drops the nodes that it does not need.
  void keep_only(std::string_view name, ValueId value);
};

}  // namespace pintpot
