#include "graph/experts.h"

#include "graph/builder.h"
#include "ops/arithmetic.h"
#include "ops/gate_rows.h"
#include "ops/linear.h"
#include "ops/route.h"
#include "pintpot/error.h"
#include "tensor/encoding.h"

namespace pintpot {
namespace {

/// Only FP8 keeps the way round that its plain floats had.
bool may_be_turned(const StoredTensor& stack) { return !stack.encoding || stack.encoding->name == "fp8"; }

std::vector<std::shared_ptr<const Encoding>> turn_encoding(const Scope& tensor, const StoredTensor& stack) {
  const Encoding& stored = *stack.encoding;
  if (!is_plain_float(stored.scales.dtype)) {
    throw InputError("{} is input-major and has {} scales, which is not supported", tensor.name,
                     dtype_name(stored.scales.dtype));
  }
  Encoding turned = stored;
  turned.layout = Layout::kTransposed;
  std::swap(turned.group_rows, turned.group_columns);
  const uint64_t scales_each = stack.shape[1] / stored.group_rows * ceil_div(stack.shape[2], stored.group_columns);
  std::vector<std::shared_ptr<const Encoding>> all;
  for (size_t expert = 0; expert < stack.shape[0]; ++expert) {
    all.push_back(std::make_shared<const Encoding>(turned));
    turned.scales.offset += scales_each * dtype_bytes(stored.scales.dtype);
  }
  return all;
}

/// Qwen3-VL's stacks were published input-major and are saved the usual way, so only their shapes tell. A square one
/// lies as the other does.
bool are_turned(const Scope& module, const ExpertSet& set, size_t width) {
  const auto has_shape = [&](const char* name, const Shape& shape) {
    const StoredTensor& stack = module.builder->tensor((module / name).name);
    return may_be_turned(stack) && stack.shape == shape && shape[1] != shape[2];
  };
  return has_shape("gate_up_proj", {set.count, width, 2 * set.width}) ||
         has_shape("down_proj", {set.count, set.width, width});
}

ExpertMatmul stacked(const Scope& tensor, const ExpertSet& set, size_t outputs, size_t inputs, bool is_turned) {
  GraphBuilder& builder = *tensor.builder;
  const StoredTensor& stored = builder.tensor(tensor.name);
  ExpertMatmul matmul{outputs, inputs};
  matmul.transposed = may_be_turned(stored) && (is_turned || (set.clamped && !stored.encoding));
  matmul.weights = {builder.weight(
      tensor.name, matmul.transposed ? Shape{set.count, inputs, outputs} : Shape{set.count, outputs, inputs})};
  if (matmul.transposed && stored.encoding) matmul.turned_encodings = turn_encoding(tensor, stored);
  if (set.clamped) matmul.biases = {builder.weight(tensor.name + "_bias", {set.count, outputs})};
  return matmul;
}

/// Unsloth makes gpt-oss's stacks lists of linear layers, so that bitsandbytes can quantize them.
ExpertMatmul listed(const Scope& list, size_t count, size_t outputs, size_t inputs) {
  ExpertMatmul matmul{outputs, inputs};
  for (size_t expert = 0; expert < count; ++expert) {
    matmul.weights.push_back(list.builder->weight((list / expert / "weight").name, {outputs, inputs}));
    matmul.biases.push_back(list.builder->weight((list / expert / "bias").name, {outputs}));
  }
  return matmul;
}

ExpertMatmul one_by_one(const Scope& module, const char* name, size_t count, size_t outputs, size_t inputs) {
  ExpertMatmul matmul{outputs, inputs};
  for (size_t expert = 0; expert < count; ++expert) {
    matmul.weights.push_back(module.builder->weight((module / expert / name / "weight").name, {outputs, inputs}));
  }
  return matmul;
}

std::optional<WeightId> router_beside(const Scope& module, size_t experts, size_t width) {
  const Scope block{module.builder, module.name.substr(0, module.name.rfind('.'))};
  for (const char* name : {"gate.weight", "router.weight", "router.linear.weight"}) {
    if (block.has(name)) return block.builder->weight((block / name).name, {experts, width});
  }
  return std::nullopt;
}

}  // namespace

StoredMatrix ExpertMatmul::matrix_of(const std::vector<Weight>& all, size_t expert) const {
  static const auto input_major = std::make_shared<const Encoding>(Encoding{.layout = Layout::kTransposed});
  const Weight& weight = all[weight_of(expert)];
  if (!transposed) return static_cast<const StoredMatrix&>(weight);
  // An adapter may have replaced the codes with plain floats.
  const DType type = weight.encoding ? weight.encoding->codes : weight.dtype;
  const uint64_t offset = weight.offset + expert * outputs * inputs * dtype_bytes(type);
  return {weight.dtype, outputs, inputs, weight.file, offset, weight.encoding ? turned_encodings[expert] : input_major};
}

std::vector<WeightId> expert_weights(const Graph& graph, bool with_biases) {
  std::vector<WeightId> all;
  for (const Node& node : graph.nodes) {
    const ExpertSet* experts = node.op.traits().experts;
    if (experts == nullptr) continue;
    for (const ExpertMatmul& matmul : experts->matmuls) {
      all.insert(all.end(), matmul.weights.begin(), matmul.weights.end());
      if (with_biases) all.insert(all.end(), matmul.biases.begin(), matmul.biases.end());
    }
  }
  return all;
}

Value router_logits(Value x, const Scope& module, size_t experts) {
  const std::string tensor = (module / "weight").name;
  return x.builder->add({op::Linear{}, {x.id}, experts, x.builder->weight(tensor, {experts, x.width}), tensor});
}

Value route(Value logits, size_t chosen, bool normalizes) {
  return logits.builder->add({op::Route{{chosen, normalizes}}, {logits.id}, logits.width});
}

Value mix_experts(Value x, Value shares, const Scope& module, ExpertSet set) {
  if (set.clamped && module.has("down_projs.0.weight")) {
    set.matmuls = {listed(module / "gate_up_projs", set.count, 2 * set.width, x.width),
                   listed(module / "down_projs", set.count, x.width, set.width)};
  } else if (set.clamped || module.has("down_proj")) {
    const bool is_turned = are_turned(module, set, x.width);
    set.matmuls = {stacked(module / "gate_up_proj", set, 2 * set.width, x.width, is_turned),
                   stacked(module / "down_proj", set, x.width, set.width, is_turned)};
  } else {
    const bool is_numbered = module.has("0.w1.weight");
    set.matmuls = {one_by_one(module, is_numbered ? "w1" : "gate_proj", set.count, set.width, x.width),
                   one_by_one(module, is_numbered ? "w3" : "up_proj", set.count, set.width, x.width),
                   one_by_one(module, is_numbered ? "w2" : "down_proj", set.count, x.width, set.width)};
  }
  set.router = router_beside(module, set.count, x.width);
  const op::Experts op{std::make_shared<ExpertSet>(std::move(set))};
  return x.builder->add({op, {x.id, shares.id}, x.width});
}

Value gate_rows(Value x, Value gate) { return x.builder->add({op::GateRows{}, {x.id, gate.id}, x.width}); }

Value scale_columns(Value x, const Scope& tensor) {
  return x.builder->add({op::Gain{}, {x.id}, x.width, x.builder->weight(tensor.name, {x.width}), tensor.name});
}

}  // namespace pintpot
