#include "graph/autodiff.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace pintpot {

Graph differentiate(const Graph& forward) {
  Tape tape(forward);
  for (const Node& node : forward.nodes) tape.record(node);
  tape.play_backward();
  tape.fuse_conversions();
  return std::move(tape.graph_);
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

Tape::Tape(const Graph& forward)
    : graph_{
          .weights = forward.weights, .values = forward.values, .inputs = forward.inputs, .outputs = forward.outputs} {
  for (const ValueInfo& value : forward.values) needs_gradient_.push_back(value.parameter.has_value());
}

void Tape::record(const Node& node) {
  node_ = &node;
  graph_.nodes.push_back(node);
  if (!trains_weight() && std::ranges::none_of(node.inputs, [&](ValueId x) { return needs_gradient(x); })) return;
  needs_gradient_[node.result()] = true;
  differentiate_node(*this);
}

void Tape::play_backward() {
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

/// A value that is read only to be converted is written in the new type at once, if its op can do that.
void Tape::fuse_conversions() {
  std::map<ValueId, size_t> readers;
  for (const Node& node : graph_.nodes) {
    for (const ValueId input : node.inputs) ++readers[input];
  }
  std::vector<bool> is_written(graph_.values.size());
  for (Node& node : std::exchange(graph_.nodes, {})) {
    if (!node.outputs.empty()) {
      ValueId& result = node.outputs.front();
      if (is_written[result]) continue;
      if (node.op.traits().narrows && readers[result] == 1 && conversions_.contains(result)) {
        result = conversions_[result];
        is_written[result] = true;
      }
    }
    graph_.nodes.push_back(std::move(node));
  }
}

void Tape::replace(Op op, const std::vector<ValueId>& more) {
  Node& added = graph_.nodes.back();
  added.op = std::move(op);
  added.outputs.insert(added.outputs.end(), more.begin(), more.end());
}

ValueId Tape::emit(Node node) {
  node.rows = node_->rows;
  if (node.op.traits().weight != WeightUse::kNone) node.weight = node_->weight;
  node.parameter = node_->parameter;
  node.is_backward = is_backward_;
  const std::vector<ValueId>& outputs = graph_.nodes.emplace_back(std::move(node)).outputs;
  return outputs.empty() ? kNoValue : outputs.front();
}

ValueId Tape::apply(Op op, std::vector<ValueId> inputs, const ValueInfo& result) {
  const ValueId y = emit({std::move(op), std::move(inputs), {make(result)}});
  graph_.add_workspace(graph_.nodes.back());
  return y;
}

ValueId Tape::as(ValueId x, DType dtype) {
  const ValueInfo shape = shape_of(x);
  if (shape.dtype == dtype) return x;
  if (!conversions_.contains(x))
    conversions_[x] = apply(op::Combine{}, {kNoValue, x}, {shape.rows, shape.width, dtype});
  return conversions_[x];
}

void Tape::add_to_gradient(ValueId x, ValueId addend) {
  if (!gradients_.emplace(x, addend).second) add_to_gradient(x, {op::Combine{}, {addend}});
}

void Tape::add_to_gradient(ValueId x, Node node) {
  if (!needs_gradient(x)) return;
  ValueId& gradient = gradients_.emplace(x, kNoValue).first->second;
  node.inputs.insert(node.inputs.begin(), gradient);
  node.outputs.insert(node.outputs.begin(), make({shape_of(x).rows, shape_of(x).width}));
  gradient = emit(std::move(node));
}

ValueId Tape::parameter_gradient(ValueId parameter) {
  if (!gradients_.contains(parameter)) {
    ValueInfo gradient = graph_.values[parameter];
    gradient.parameter->part = Part::kGradients;
    gradients_[parameter] = make(gradient);
  }
  return gradients_[parameter];
}

}  // namespace pintpot
