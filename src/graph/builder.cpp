#include "graph/builder.h"

#include <algorithm>
#include <cmath>

#include "pintpot/error.h"

namespace pintpot {
namespace {

Value add_with_weight(Op op, std::vector<ValueId> inputs, size_t width, const Scope& module, const Scope& tensor,
                      const Shape& shape) {
  GraphBuilder& builder = *module.builder;
  return builder.add({std::move(op), std::move(inputs), width, builder.weight(tensor.name, shape), module.name});
}

}  // namespace

Scope Scope::operator/(std::string_view part) const {
  return {builder, name.empty() ? std::string(part) : std::format("{}.{}", name, part)};
}

bool Scope::has(std::string_view tensor) const { return builder->has((*this / tensor).name); }

WeightId GraphBuilder::weight(const std::string& tensor, const Shape& shape) {
  const auto found = tensors_.find(tensor);
  if (found == tensors_.end()) throw InputError("{}: the tensor {} is missing", source_, tensor);
  const StoredTensor& stored = found->second;
  if (stored.shape != shape) {
    throw InputError("{}: {} has the shape {}, but config.json calls for {}", source_, tensor,
                     format_shape(stored.shape), format_shape(shape));
  }
  if (!is_plain_float(stored.dtype)) {
    throw InputError("{}: {} is stored as {}; F32, F16 and BF16 are supported", source_, tensor,
                     dtype_name(stored.dtype));
  }
  const auto [entry, is_new] = used_.emplace(tensor, graph_.weights.size());
  if (is_new) {
    const size_t rows = shape.size() == 1 ? 1 : shape.front();
    graph_.weights.push_back({tensor, stored.dtype, rows, shape.back(), stored.file, stored.offset});
  }
  return entry->second;
}

Value GraphBuilder::add(Node node) {
  const size_t width = node.width;
  return {this, graph_.add(std::move(node)), width};
}

void GraphBuilder::ignore(std::string_view suffix) { ignored_suffixes_.emplace(suffix); }

Graph GraphBuilder::finish() {
  for (const auto& [name, stored] : tensors_) {
    const auto ends_name = [&](const std::string& suffix) { return name.ends_with(suffix); };
    if (!used_.contains(name) && std::ranges::none_of(ignored_suffixes_, ends_name)) {
      throw InputError("{}: the model that config.json describes has no use for the tensor {}", source_, name);
    }
  }
  return std::move(graph_);
}

Value embed(const Scope& module, const Scope& owner, size_t vocabulary, size_t width) {
  return add_with_weight(op::Embed{}, {}, width, module, owner / "weight", {vocabulary, width});
}

Value tied_linear(Value x, const Scope& module, const Scope& owner, size_t width) {
  return add_with_weight(op::Linear{}, {x.id}, width, module, owner / "weight", {width, x.width});
}

Value linear(Value x, const Scope& module, size_t width, Bias bias) {
  const Value y = tied_linear(x, module, module, width);
  return bias == Bias::kNo ? y : add_with_weight(op::AddBias{}, {y.id}, width, module, module / "bias", {width});
}

Value rms_norm(Value x, const Scope& module, float epsilon) {
  return add_with_weight(op::RmsNorm{epsilon}, {x.id}, x.width, module, module / "weight", {x.width});
}

Value operator+(Value a, Value b) { return a.builder->add({op::Add{}, {a.id, b.id}, a.width}); }

Value swiglu(Value gate, Value up) { return gate.builder->add({op::SwiGlu{}, {gate.id, up.id}, gate.width}); }

Value rotary_angles(const Scope& model, op::RotaryAngles rope) {
  const size_t width = 2 * rope.frequencies.size();
  return model.builder->add({std::move(rope), {}, width});
}

Value rotate(Value x, Value angles) { return x.builder->add({op::Rotate{}, {x.id, angles.id}, x.width}); }

Value causal_attention(Value queries, Value keys, Value values, size_t head_dim, size_t window) {
  const cpu::AttentionShape shape{.heads = queries.width / head_dim,
                                  .kv_heads = keys.width / head_dim,
                                  .head_dim = head_dim,
                                  .window = window,
                                  .scale = static_cast<float>(1 / std::sqrt(head_dim)),
                                  .dtype = DType::kF32};
  GraphBuilder& builder = *queries.builder;
  return builder.add(
      {op::Attention{shape, builder.next_cache_layer()}, {queries.id, keys.id, values.id}, queries.width});
}

}  // namespace pintpot
