#pragma once

#include <functional>
#include <map>

#include "graph/graph.h"

namespace pintpot {

/// The input that differentiate() adds: the gradient of the loss by the first column of the graph's output.
constexpr std::string_view kLossGradient = "loss gradient";

/// Reverse-mode autodiff. Returns `forward`, which has one output, followed by the backward nodes that add to the
/// parameters' gradients. Throws InputError if a node needs a gradient and its op has no rule.
Graph differentiate(const Graph& forward);

/// Makes the backward nodes compute each value that `is_recomputed` again, so that it need not be saved.
void recompute(Graph& graph);

/// The words that gradient rules are written in. A rule is called for each node that depends on a parameter, after that
/// node has been added. Whatever its backward nodes read of the forward pass is thereby saved, and nothing else.
class Tape {
 public:
  const Node& node() const { return *node_; }
  ValueId input(size_t index) const { return index < node_->inputs.size() ? node_->inputs[index] : kNoValue; }
  ValueId output(size_t index = 0) const { return node_->outputs[index]; }
  bool trains_weight() const { return node_->parameter.has_value(); }
  bool needs_gradient(ValueId x) const { return x < needs_gradient_.size() && needs_gradient_[x]; }

  ValueInfo shape_of(ValueId x) const { return graph_.shape_of(x); }
  ValueId make(const ValueInfo& shape) { return graph_.add_value(shape); }
  /// A value with the node's rows.
  ValueId make(size_t width, DType dtype = DType::kF32) { return make({node_->rows, width, dtype}); }

  /// Runs `op` in the node's place, with `more` outputs for the backward pass. Call it before adding any node.
  void replace(Op op, const std::vector<ValueId>& more = {});
  /// Adds a node with the rows and the weight of this one, and returns its first output, if it has one.
  ValueId emit(Node node);
  /// The same for an op with one result.
  ValueId apply(Op op, std::vector<ValueId> inputs, const ValueInfo& result);
  /// x, or a copy of it in another type.
  ValueId as(ValueId x, DType dtype);

  /// Records what to do with the gradient by the node's result.
  void on_backward(std::function<void(ValueId dy)> rule) { rules_.emplace_back(node_, std::move(rule)); }
  /// Adds a value to the gradient by x, if that is needed.
  void add_to_gradient(ValueId x, ValueId addend);
  /// The same for what a node computes. It gets the gradient so far as its first input, and the sum as its first
  /// output.
  void add_to_gradient(ValueId x, Node node);
  /// The running sum of a parameter's gradient, which nodes add to by naming it as an output.
  ValueId parameter_gradient(ValueId parameter);

 private:
  friend Graph differentiate(const Graph& forward);

  explicit Tape(const Graph& forward);
  void record(const Node& node);
  void play_backward();
  void fuse_conversions();

  Graph graph_;
  const Node* node_ = nullptr;
  bool is_backward_ = false;
  std::vector<std::pair<const Node*, std::function<void(ValueId)>>> rules_;
  std::vector<bool> needs_gradient_;
  std::map<ValueId, ValueId> gradients_;
  std::map<ValueId, ValueId> conversions_;
};

/// Calls the gradient rule of the tape's current node.
void differentiate_node(Tape& tape);

}  // namespace pintpot
