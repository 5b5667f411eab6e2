#include "graph/passes.h"

#include <algorithm>
#include <map>
#include <utility>

#include "backends/cpu/matmul.h"
#include "graph/experts.h"

namespace pintpot {
namespace {

DType type_of(const Weight& weight) {
  const Layout layout = weight.encoding ? weight.encoding->layout : Layout::kPlain;
  return layout == Layout::kPlain || layout == Layout::kTransposed ? weight.dtype : DType::kBF16;
}

bool has_sorted_columns(const Weight& weight) { return weight.encoding && weight.encoding->column_groups; }

void plan_staging(Graph& graph, bool int8) {
  for (Weight& weight : graph.weights) weight.int8_matmuls = int8 && weight.is_base;
  const auto head = std::ranges::find_if(graph.nodes.rbegin(), graph.nodes.rend(), [&](const Node& node) {
    return node.is_matmul() && graph.weights[*node.weight].is_base;
  });
  for (const Node& node : graph.nodes) {
    const bool is_head = head != graph.nodes.rend() && node.module == head->module;
    if (!node.weight) continue;
    Weight& weight = graph.weights[*node.weight];
    // A bare tensor is a router, whose choices should not be coarsened.
    if (is_head || !std::holds_alternative<op::Linear>(node.op) || weight.name == node.module) {
      weight.int8_matmuls = false;
    }
  }
  for (Node& node : graph.nodes) {
    auto* linear = std::get_if<op::Linear>(&node.op);
    if (linear == nullptr) continue;
    const Weight& weight = graph.weights[*node.weight];
    linear->int8 = weight.int8_matmuls;
    if (linear->int8 || has_sorted_columns(weight)) linear->staging_width = cpu::staging_width(weight.columns);
  }
}

void assign_expert_types(const Graph& graph, FunctionRef<DType(DType stored)> operand_type, op::Experts& experts) {
  experts.dtype = operand_type(type_of(graph.weights[experts.set->products.front().weights.front()]));
  for (const ExpertMatmul& product : experts.set->products) {
    for (const WeightId id : product.weights) {
      if (!graph.weights[id].int8_matmuls && !has_sorted_columns(graph.weights[id])) continue;
      experts.staging_width = std::max(experts.staging_width, cpu::staging_width(product.inputs));
    }
  }
}

DType commonest_type(const Graph& graph) {
  std::map<DType, uint64_t> elements;
  for (const Weight& weight : graph.weights) elements[type_of(weight)] += weight.rows * weight.columns;
  return std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first;
}

}  // namespace

void fit_to_context(Graph& graph, size_t context) {
  for (Node& node : graph.nodes) {
    auto* waves = std::get_if<op::Sinusoids>(&node.op);
    if (waves != nullptr && context > waves->short_context) waves->frequencies = waves->long_frequencies;
  }
}

void score_targets(Graph& graph) {
  size_t end = graph.nodes.size();
  const auto take = [&]<class T>(const T& /*kind*/) {
    return std::holds_alternative<T>(graph.nodes[end - 1].op) ? std::optional(graph.nodes[--end]) : std::nullopt;
  };
  const std::optional<Node> cap = take(op::SoftCap{});
  const std::optional<Node> bias = take(op::AddBias{});
  std::optional<Node> head = take(op::Linear{});
  // Logits are reduced a few columns at a time only if the head comes in whole rows that need no sorting.
  const Weight* weight = head ? &graph.weights[*head->weight] : nullptr;
  if (!head || has_sorted_columns(*weight) || (weight->encoding && is_input_major(weight->encoding->layout))) {
    graph.add({op::PickLogProbability{}, {static_cast<ValueId>(graph.nodes.size() - 1)}, 1});
    return;
  }
  graph.nodes.resize(end);
  if (bias) {
    head->inputs.push_back(
        graph.add({op::Vector{}, {}, bias->width, bias->weight, bias->module, DType::kF32, Rows::kOne}));
  }
  head->op = op::TargetLogProbability{.soft_cap = cap ? std::get<op::SoftCap>(cap->op).cap : 0};
  head->width = 1;
  graph.add(*std::move(head));
}

void keep_only_outputs(Graph& graph) {
  std::vector<Node> old = std::exchange(graph.nodes, {});
  std::vector<bool> needs_all_rows(old.size());
  for (size_t id = old.size(); id-- > 0;) {
    if (!traits_of(old[id].op).row_wise) needs_all_rows[id] = true;
    if (!needs_all_rows[id]) continue;
    for (const ValueId input : old[id].inputs) needs_all_rows[input] = true;
  }

  std::vector<ValueId> moved(old.size());
  for (const Rows rows : {Rows::kAll, Rows::kOutputs}) {
    for (size_t id = 0; id < old.size(); ++id) {
      if (needs_all_rows[id] != (rows == Rows::kAll)) continue;
      for (ValueId& input : old[id].inputs) {
        if (const Node& source = graph.nodes[moved[input]]; rows == Rows::kOutputs && source.rows == Rows::kAll) {
          moved[input] =
              graph.add({.op = op::SelectOutputs{}, .inputs = {moved[input]}, .width = source.width, .rows = rows});
        }
        input = moved[input];
      }
      if (rows == Rows::kOutputs) old[id].rows = rows;
      moved[id] = graph.add(std::move(old[id]));
    }
  }
}

void assign_types(Graph& graph, FunctionRef<DType(DType stored)> natural_type) {
  plan_staging(graph, natural_type(DType::kI8) == DType::kI8);
  // A value has at most one narrow copy, so an f16 adapter on a bf16 base follows the base.
  const DType cache_type = natural_type(commonest_type(graph));
  const DType narrow_type = cache_type != DType::kF32 ? cache_type : natural_type(DType::kBF16);
  const auto operand_type = [&](DType stored) {
    return natural_type(stored) == DType::kF32 ? DType::kF32 : narrow_type;
  };
  std::vector<bool> is_large(graph.nodes.size());
  for (size_t id = 0; id < is_large.size(); ++id) {
    const Node& node = graph.nodes[id];
    is_large[id] = node.is_large || (node.is_matmul() && is_large[node.inputs[0]]);
  }
  const auto input_type = [&](const Node& node, const ValueId& input) {
    if (!node.is_matmul() || &input != node.inputs.data()) return DType::kF32;
    const DType type = operand_type(type_of(graph.weights[*node.weight]));
    return type == DType::kF16 && is_large[input] ? DType::kF32 : type;
  };
  std::vector<Node> old = std::exchange(graph.nodes, {});
  std::vector<bool> read_as_f32(old.size());
  read_as_f32.back() = true;
  for (const Node& node : old) {
    for (const ValueId& input : node.inputs) {
      if (input_type(node, input) == DType::kF32) read_as_f32[input] = true;
    }
  }

  std::vector<ValueId> moved(old.size());
  std::map<ValueId, ValueId> converted;
  for (size_t id = 0; id < old.size(); ++id) {
    Node& node = old[id];
    if (auto* attention = std::get_if<op::Attention>(&node.op)) attention->shape.dtype = cache_type;
    if (auto* experts = std::get_if<op::Experts>(&node.op)) assign_expert_types(graph, operand_type, *experts);
    if (auto* convolution = std::get_if<op::ConvolveGrid>(&node.op))
      convolution->dtype = input_type(node, node.inputs[0]);
    for (ValueId& input : node.inputs) {
      const DType type = input_type(node, input);
      const bool may_narrow = !read_as_f32[input];
      input = moved[input];
      Node& source = graph.nodes[input];
      if (may_narrow && traits_of(source.op).narrows) source.dtype = type;
      if (source.dtype == type || traits_of(node.op).rounds_input) continue;
      if (!converted.contains(input)) {
        converted[input] = graph.add(
            {.op = op::Convert{}, .inputs = {input}, .width = source.width, .dtype = type, .rows = node.rows});
      }
      input = converted[input];
    }
    moved[id] = graph.add(std::move(node));
  }
}

}  // namespace pintpot
