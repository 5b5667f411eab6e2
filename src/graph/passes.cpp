#include "graph/passes.h"

#include <algorithm>
#include <functional>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "backends/workspace.h"
#include "graph/experts.h"
#include "ops/arithmetic.h"
#include "ops/attention.h"
#include "ops/copy.h"
#include "ops/cross_entropy.h"
#include "ops/image.h"
#include "ops/linear.h"
#include "ops/rope.h"
#include "ops/select.h"
#include "ops/soft_cap.h"

namespace pintpot {
namespace {

bool has_sorted_columns(const Weight& weight) { return weight.encoding && weight.encoding->column_groups; }

size_t staging_width_of(const Weight& weight, size_t columns) {
  return weight.rounding != InputRounding::kNone || has_sorted_columns(weight) ? staging_width(columns) : 0;
}

size_t code_bits_of(const Weight& weight) { return weight.encoding ? code_bits(*weight.encoding) : 0; }

/// The value that `key` has for most of the weights' elements.
auto commonest(const Graph& graph, const auto& key) {
  std::map<decltype(key(graph.weights.front())), uint64_t> elements;
  for (const Weight& weight : graph.weights) elements[key(weight)] += weight.rows * weight.columns;
  return std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first;
}

void plan_staging(Graph& graph, const Precision& precision) {
  // Beside the small error of wide codes, that of int8 inputs would show.
  const bool is_coarse = commonest(graph, code_bits_of) <= 5;
  const auto by_groups = [&](const Weight& weight) {
    if (!precision.multiplies_codes || code_bits_of(weight) == 0) return InputRounding::kNone;
    return is_coarse ? InputRounding::kInt8Groups : InputRounding::kInt16Groups;
  };
  for (Weight& weight : graph.weights) {
    weight.rounding = precision.int8 && weight.is_base ? InputRounding::kInt8Rows : by_groups(weight);
  }
  std::set<std::string> heads;
  for (const auto& [name, value] : graph.outputs) {
    if (const Node* head = graph.head(name)) heads.insert(head->module);
  }
  for (const Node& node : graph.nodes) {
    if (!node.weight) continue;
    Weight& weight = graph.weights[*node.weight];
    // A bare tensor is a router, whose choice of experts rounding would disturb.
    if (weight.name == node.module) {
      weight.rounding = InputRounding::kNone;
    } else if (weight.int8_matmuls() && (heads.contains(node.module) || !node.op.is<op::Linear>())) {
      weight.rounding = by_groups(weight);
    }
  }
  for (Node& node : graph.nodes) {
    op::Staging* staging = node.op.as<op::Linear>();
    if (auto* head = node.op.as<op::CrossEntropy>()) staging = &head->staging;
    if (staging == nullptr) continue;
    const Weight& weight = graph.weights[*node.weight];
    *staging = {weight.rounding, staging_width_of(weight, weight.columns)};
  }
}

void assign_expert_types(const Graph& graph, FunctionRef<DType(DType stored)> operand_type, op::Experts& experts) {
  experts.dtype = operand_type(graph.weights[experts.set->matmuls.front().weights.front()].matmul_type());
  for (const ExpertMatmul& matmul : experts.set->matmuls) {
    for (const WeightId id : matmul.weights) {
      experts.staging_width = std::max(experts.staging_width, staging_width_of(graph.weights[id], matmul.inputs));
    }
  }
}

}  // namespace

void fit_to_context(Graph& graph, size_t context) {
  for (Node& node : graph.nodes) {
    auto* sinusoids = node.op.as<op::Sinusoids>();
    if (sinusoids != nullptr && context > sinusoids->short_context)
      sinusoids->frequencies = sinusoids->long_frequencies;
  }
}

void score_targets(Graph& graph, bool fuses) {
  const ValueId logits = graph.outputs.find(kLogits)->second;
  const Node* next = graph.producer(logits);
  const auto take = [&]<class T>(const T& /*kind*/) -> std::optional<Node> {
    if (!next->op.is<T>()) return std::nullopt;
    return *std::exchange(next, graph.producer(next->inputs.front()));
  };
  const std::optional<Node> cap = take(op::SoftCap{});
  const std::optional<Node> bias = take(op::AddBias{});
  const std::optional<Node> head = take(op::Linear{});
  // Logits are reduced a few columns at a time only if the head comes in whole rows that need no sorting.
  const Weight* weight = head && fuses ? &graph.weights[*head->weight] : nullptr;
  if (weight == nullptr || has_sorted_columns(*weight) ||
      (weight->encoding && is_input_major(weight->encoding->layout))) {
    return graph.keep_only(kLogProbabilities, graph.add({op::PickLogProbability{}, {logits}, 1}));
  }
  NodeSpec fused{op::CrossEntropy{.soft_cap = cap ? cap->op.as<op::SoftCap>()->cap : 0}, head->inputs, 1, head->weight,
                 head->module};
  if (bias) {
    fused.inputs.push_back(
        graph.add({op::Vector{}, {}, weight->rows, bias->weight, bias->module, DType::kF32, Rows::kOne}));
  }
  graph.keep_only(kLogProbabilities, graph.add(std::move(fused)));
}

void keep_only_outputs(Graph& graph) {
  std::vector<bool> needs_all_rows(graph.values.size());
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (!node.op.traits().row_wise || node.rows != Rows::kAll) needs_all_rows[node.result()] = true;
    if (!needs_all_rows[node.result()]) continue;
    for (const ValueId input : node.inputs) needs_all_rows[input] = true;
  }
  const auto late = std::ranges::stable_partition(
      graph.nodes, [&](const Node& node) -> bool { return needs_all_rows[node.result()]; });
  std::vector<Node> tail(late.begin(), late.end());
  graph.nodes.erase(late.begin(), late.end());

  std::map<ValueId, ValueId> selections;
  const auto select = [&](ValueId& id) {
    const ValueInfo value = graph.values[id];
    if (value.rows != Rows::kAll) return;
    if (!selections.contains(id)) {
      selections[id] =
          graph.add({.op = op::SelectOutputs{}, .inputs = {id}, .width = value.width, .rows = Rows::kOutputs});
    }
    id = selections[id];
  };
  for (Node& node : tail) {
    std::ranges::for_each(node.inputs, select);
    node.rows = graph.values[node.result()].rows = Rows::kOutputs;
    graph.nodes.push_back(std::move(node));
  }
  for (auto& [name, value] : graph.outputs) select(value);
}

void assign_types(Graph& graph, const Precision& precision) {
  plan_staging(graph, precision);
  const DType usual_type = commonest(graph, std::mem_fn(&Weight::matmul_type));
  const DType attention_type = precision.operand_type(usual_type);
  const bool narrows_cache = precision.narrows_cache && usual_type == DType::kBF16 && attention_type == DType::kF32;
  // A value has at most one narrow copy, so an f16 weight in a bf16 model follows the others.
  const DType narrow_type = attention_type != DType::kF32 ? attention_type : precision.for_bf16;
  const auto operand_type = [&](DType stored) {
    return precision.operand_type(stored) == DType::kF32 ? DType::kF32 : narrow_type;
  };
  for (const Node& node : graph.nodes) {
    if (!node.is_matmul() && !node.op.is<op::Scale>()) continue;
    graph.values[node.result()].exceeds_f16 |= graph.values[node.inputs[0]].exceeds_f16;
  }
  const auto input_type = [&](const Node& node, size_t index) {
    const ValueInfo& input = graph.values[node.inputs[index]];
    if (node.op.traits().is_source) return input.dtype;
    if (!node.is_matmul() || index > 0) return DType::kF32;
    const DType type = operand_type(graph.weights[*node.weight].matmul_type());
    return type == DType::kF16 && input.exceeds_f16 ? DType::kF32 : type;
  };
  // A value is written narrow if its op can do that and nothing reads it in f32.
  std::vector<bool> may_narrow(graph.values.size());
  for (const Node& node : graph.nodes) {
    may_narrow[node.result()] = node.op.traits().narrows;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (input_type(node, i) == DType::kF32) may_narrow[node.inputs[i]] = false;
    }
  }
  for (const auto& [name, value] : graph.outputs) may_narrow[value] = false;

  std::map<ValueId, ValueId> converted;
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (auto* attention = node.op.as<op::Attention>()) {
      attention->shape.dtype = attention_type;
      attention->shape.narrows_cache = narrows_cache;
    }
    if (auto* experts = node.op.as<op::Experts>()) assign_expert_types(graph, operand_type, *experts);
    if (auto* convolution = node.op.as<op::Conv2d>()) convolution->dtype = input_type(node, 0);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const DType type = input_type(node, i);
      ValueId& input = node.inputs[i];
      ValueInfo& value = graph.values[input];
      if (may_narrow[input]) value.dtype = type;
      if (value.dtype == type || node.op.traits().rounds_input) continue;
      if (!converted.contains(input)) {
        converted[input] =
            graph.add({.op = op::Convert{}, .inputs = {input}, .width = value.width, .dtype = type, .rows = node.rows});
      }
      input = converted[input];
    }
    graph.add_workspace(node);
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace pintpot
