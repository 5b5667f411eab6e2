#include "graph/graph.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "ops/cross_entropy.h"
#include "pintpot/error.h"
#include "pintpot/strings.h"
#include "tensor/encoding.h"

namespace pintpot {

DType Weight::matmul_type() const {
  const Layout layout = encoding ? encoding->layout : Layout::kPlain;
  return adapted_type.value_or(layout == Layout::kPlain || layout == Layout::kTransposed ? dtype : DType::kBF16);
}

ValueId Graph::add_value(const ValueInfo& value) {
  values.push_back(value);
  return values.size() - 1;
}

ValueId Graph::add(NodeSpec spec, ValueId result) {
  Widths widths{.out = spec.width};
  std::ranges::transform(spec.inputs, widths.in.begin(),
                         [&](ValueId x) { return x == kNoValue ? 0 : values[x].width; });
  if (spec.weight) {
    widths.weight_rows = weights[*spec.weight].rows;
    widths.weight_columns = weights[*spec.weight].columns;
  }
  if (!spec.op.fits(widths)) {
    throw InputError("the sizes in {} do not fit together: the op {} cannot make {} columns from inputs of [{}]",
                     spec.module.empty() ? "the model's config" : spec.module, spec.op.traits().name, spec.width,
                     comma_list(std::span(widths.in).first(spec.inputs.size())));
  }
  if (result == kNoValue) result = add_value({spec.rows, spec.width, spec.dtype});
  nodes.push_back({.op = std::move(spec.op),
                   .inputs = std::move(spec.inputs),
                   .outputs = {result},
                   .rows = spec.rows,
                   .weight = spec.weight,
                   .module = std::move(spec.module)});
  return result;
}

void Graph::add_workspace(Node& node) {
  const size_t width = node.op.traits().workspace_width;
  if (width > 0) node.outputs.push_back(add_value({node.op.traits().shares_workspace ? Rows::kOne : node.rows, width}));
}

size_t Graph::backward_start() const {
  return std::ranges::partition_point(nodes, std::logical_not(), &Node::is_backward) - nodes.begin();
}

const Node* Graph::producer(ValueId value) const {
  for (const Node& node : std::views::reverse(nodes)) {
    if (std::ranges::count(node.outputs, value) > 0) return &node;
  }
  return nullptr;
}

const Node* Graph::head(std::string_view output) const {
  const auto found = outputs.find(output);
  const Node* node = found == outputs.end() ? nullptr : producer(found->second);
  while (node != nullptr && (node->op.traits().in_place || node->op.is<op::PickLogProbability>())) {
    const size_t followed = node->op.traits().overwritten_input;
    node = followed < node->inputs.size() ? producer(node->inputs[followed]) : nullptr;
  }
  return node != nullptr && node->is_matmul() ? node : nullptr;
}

void Graph::require_kernels(const KernelSet& supported) const {
  for (const Node& node : nodes) {
    const OpTraits traits = node.op.traits();
    if ((traits.kernels & ~supported).none()) continue;
    throw InputError("the model needs the op {}, which this device has no kernel for: use --device cpu", traits.name);
  }
}

void Graph::keep_only(std::string_view name, ValueId value) {
  outputs = {{std::string(name), value}};
  std::vector<bool> is_read(values.size());
  is_read[value] = true;
  // A node with an empty result is there for what it writes to the cache.
  const auto is_unused = [&](const Node& node) { return !is_read[node.result()] && result(node).width > 0; };
  for (const Node& node : std::views::reverse(nodes)) {
    if (is_unused(node)) continue;
    for (const ValueId input : node.inputs) is_read[input] = true;
  }
  std::erase_if(nodes, is_unused);
}

}  // namespace pintpot
