#include "graph/autodiff.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "ops/arithmetic.h"
#include "ops/copy.h"
#include "pintpot/error.h"

namespace pintpot {

namespace {

/// Copies a forward graph node by node, and then adds the backward nodes that the gradient rules ask for.
class GraphTape final : public Tape {
 public:
  explicit GraphTape(const Graph& forward);
  void record(const Node& node);
  void play_backward();
  void fuse_conversions();
  Graph take_graph() { return std::move(graph_); }

 private:
  const Node& node() const override { return *node_; }
  bool needs_gradient(ValueId x) const override { return x < needs_gradient_.size() && needs_gradient_[x]; }
  [[noreturn]] void refuse() const override {
    throw InputError("cannot train {}: pintpot has no gradient for the op {}",
                     node_->module.empty() ? "this model" : node_->module, node_->op.traits().name);
  }
  ValueInfo shape_of(ValueId x) const override { return graph_.shape_of(x); }
  ValueId make(const ValueInfo& shape) override { return graph_.add_value(shape); }
  void replace(Op op, const std::vector<ValueId>& more) override;
  ValueId emit(Node node) override;
  ValueId apply(Op op, std::vector<ValueId> inputs, const ValueInfo& result) override;
  ValueId as(ValueId x, DType dtype) override;
  void on_backward(std::function<void(ValueId dy)> rule) override { rules_.emplace_back(node_, std::move(rule)); }
  void add_to_gradient(ValueId x, ValueId addend) override;
  void add_to_gradient(ValueId x, Node node) override;
  ValueId parameter_gradient(ValueId parameter) override;

  Graph graph_;
  const Node* node_ = nullptr;
  bool is_backward_ = false;
  std::vector<std::pair<const Node*, std::function<void(ValueId)>>> rules_;
  std::vector<bool> needs_gradient_;
  std::map<ValueId, ValueId> gradients_;
  std::map<ValueId, ValueId> conversions_;
};

GraphTape::GraphTape(const Graph& forward)
    : graph_{
          .weights = forward.weights, .values = forward.values, .inputs = forward.inputs, .outputs = forward.outputs} {
  for (const ValueInfo& value : forward.values) needs_gradient_.push_back(value.parameter.has_value());
}

void GraphTape::record(const Node& node) {
  node_ = &node;
  graph_.nodes.push_back(node);
  if (!trains_weight() && std::ranges::none_of(node.inputs, [&](ValueId x) { return needs_gradient(x); })) return;
  needs_gradient_[node.result()] = true;
  if (!node.op.differentiate(*this)) refuse();
}

void GraphTape::play_backward() {
  is_backward_ = true;
  const ValueId result = graph_.outputs.begin()->second;
  const ValueInfo column{shape_of(result).rows, 1};
  const ValueId given = graph_.inputs[std::string(kLossGradient)] = make(column);
  graph_.nodes.push_back({op::Load{}, {given}, {gradients_[result] = make(column)}, {}, column.rows});
  graph_.nodes.back().is_backward = true;
  for (const auto& [node, rule] : std::views::reverse(rules_)) {
    node_ = node;
    if (const auto found = gradients_.find(node->result()); found != gradients_.end()) rule(found->second);
  }
}

/// A value that is read only to be narrowed is written in the new type at once, if its op can do that.
void GraphTape::fuse_conversions() {
  std::map<ValueId, size_t> readers;
  for (const Node& node : graph_.nodes) {
    for (const ValueId input : node.inputs) ++readers[input];
  }
  std::vector<bool> is_written(graph_.values.size());
  for (Node& node : std::exchange(graph_.nodes, {})) {
    if (!node.outputs.empty()) {
      ValueId& result = node.outputs.front();
      if (is_written[result]) continue;
      if (node.op.traits().narrows && shape_of(result).dtype == DType::kF32 && readers[result] == 1 &&
          conversions_.contains(result)) {
        result = conversions_[result];
        is_written[result] = true;
      }
    }
    graph_.nodes.push_back(std::move(node));
  }
}

void GraphTape::replace(Op op, const std::vector<ValueId>& more) {
  Node& added = graph_.nodes.back();
  added.op = std::move(op);
  added.outputs.insert(added.outputs.end(), more.begin(), more.end());
}

ValueId GraphTape::emit(Node node) {
  node.rows = node_->rows;
  if (node.op.traits().weight != WeightUse::kNone) node.weight = node_->weight;
  node.parameter = node_->parameter;
  node.is_backward = is_backward_;
  const std::vector<ValueId>& outputs = graph_.nodes.emplace_back(std::move(node)).outputs;
  return outputs.empty() ? kNoValue : outputs.front();
}

ValueId GraphTape::apply(Op op, std::vector<ValueId> inputs, const ValueInfo& result) {
  const ValueId y = emit({std::move(op), std::move(inputs), {make(result)}});
  graph_.add_workspace(graph_.nodes.back());
  return y;
}

ValueId GraphTape::as(ValueId x, DType dtype) {
  const ValueInfo shape = shape_of(x);
  if (shape.dtype == dtype) return x;
  if (!conversions_.contains(x))
    conversions_[x] = apply(op::Combine{}, {kNoValue, x}, {shape.rows, shape.width, dtype});
  return conversions_[x];
}

void GraphTape::add_to_gradient(ValueId x, ValueId addend) {
  if (!gradients_.emplace(x, addend).second) add_to_gradient(x, {op::Combine{}, {addend}});
}

void GraphTape::add_to_gradient(ValueId x, Node node) {
  if (!needs_gradient(x)) return;
  ValueId& gradient = gradients_.emplace(x, kNoValue).first->second;
  node.inputs.insert(node.inputs.begin(), gradient);
  node.outputs.insert(node.outputs.begin(), make({shape_of(x).rows, shape_of(x).width}));
  gradient = emit(std::move(node));
}

ValueId GraphTape::parameter_gradient(ValueId parameter) {
  if (!gradients_.contains(parameter)) {
    ValueInfo gradient = graph_.values[parameter];
    gradient.parameter->part = Part::kGradients;
    gradients_[parameter] = make(gradient);
  }
  return gradients_[parameter];
}

}  // namespace

Graph differentiate(const Graph& forward) {
  GraphTape tape(forward);
  for (const Node& node : forward.nodes) tape.record(node);
  tape.play_backward();
  tape.fuse_conversions();
  return tape.take_graph();
}

void recompute(Graph& graph) {
  std::map<ValueId, Node> producers;
  for (Node& node : std::exchange(graph.nodes, {})) {
    for (ValueId& input : node.inputs) {
      if (!node.is_backward || !producers.contains(input)) continue;
      Node& again = graph.nodes.emplace_back(producers.at(input));
      again.is_backward = true;
      input = again.outputs[0] = graph.add_value(graph.shape_of(input));
    }
    if (!node.is_backward && graph.result(node).is_recomputed) producers.emplace(node.result(), node);
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace pintpot
