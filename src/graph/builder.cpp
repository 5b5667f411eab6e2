#include "graph/builder.h"

#include <algorithm>
#include <cmath>

#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/attention.h"
#include "ops/columns.h"
#include "ops/copy.h"
#include "ops/embed.h"
#include "ops/linear.h"
#include "ops/norm.h"
#include "ops/rope.h"
#include "ops/soft_cap.h"
#include "pintpot/error.h"
#include "tensor/encoding.h"

namespace pintpot {
namespace {

Value add_with_weight(Op op, std::vector<ValueId> inputs, size_t width, const Scope& module, const Scope& tensor,
                      const Shape& shape, Rows rows = Rows::kAll) {
  GraphBuilder& builder = *module.builder;
  return builder.add(
      {std::move(op), std::move(inputs), width, builder.weight(tensor.name, shape), module.name, DType::kF32, rows});
}

}  // namespace

Scope Scope::operator/(std::string_view part) const {
  return {builder, name.empty() ? std::string(part) : std::format("{}.{}", name, part)};
}

bool Scope::has(std::string_view tensor) const { return builder->has((*this / tensor).name); }

const StoredTensor& GraphBuilder::tensor(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw InputError("{}: the tensor {} is missing", source_, name);
  return found->second;
}

WeightId GraphBuilder::weight(const std::string& tensor, const Shape& shape) {
  const StoredTensor& stored = this->tensor(tensor);
  if (stored.shape != shape) {
    throw InputError("{}: {} has the shape {}, but config.json calls for {}", source_, tensor,
                     format_shape(stored.shape), format_shape(shape));
  }
  if (!is_plain_float(stored.dtype)) {
    throw InputError("{}: {} is stored as {}; F32, F16 and BF16 are supported", source_, tensor,
                     dtype_name(stored.dtype));
  }
  const auto [entry, is_new] = used_.emplace(tensor, graph_.weights.size());
  if (is_new) graph_.weights.push_back({stored.as_matrix(), tensor, true});
  return entry->second;
}

WeightId GraphBuilder::transposed_weight(const std::string& tensor, size_t rows, size_t columns) {
  if (has(tensor) && tensors_.at(tensor).encoding) return weight(tensor, {rows, columns});
  const WeightId id = weight(tensor, {columns, rows});
  Weight& turned = graph_.weights[id];
  turned.rows = rows;
  turned.columns = columns;
  turned.encoding = std::make_shared<Encoding>(Encoding{std::string(dtype_name(turned.dtype)), Layout::kTransposed});
  return id;
}

WeightId GraphBuilder::filters(const std::string& tensor, const Shape& shape) {
  const WeightId id = weight(tensor, shape);
  Weight& flat = graph_.weights[id];
  if (flat.encoding) throw InputError("{}: {} is a quantized convolution, which is not supported", source_, tensor);
  flat.rows = shape.front();
  flat.columns = element_count(shape) / flat.rows;
  return id;
}

size_t GraphBuilder::cache_layer(Value keys) {
  auto& layers = cache_layers_[keys.rows];
  return layers.emplace(keys.id, layers.size()).first->second;
}

Value GraphBuilder::add(NodeSpec node, std::optional<Rows> rows) {
  node.rows = rows.value_or(node.inputs.empty() ? node.rows : graph_.values[node.inputs.front()].rows);
  const ValueId id = graph_.add(std::move(node));
  return {this, id, graph_.values[id].width, graph_.values[id].rows};
}

Value GraphBuilder::add_input(std::string_view name, const ValueInfo& value) {
  if (!graph_.inputs.contains(name)) graph_.inputs.emplace(name, graph_.add_value(value));
  return {this, graph_.inputs.find(name)->second, value.width, value.rows};
}

void GraphBuilder::ignore(std::string_view suffix) { ignored_suffixes_.emplace(suffix); }

Graph GraphBuilder::finish() {
  for (const auto& [name, stored] : tensors_) {
    const auto ends_name = [&](const std::string& suffix) { return name.ends_with(suffix); };
    const auto starts_name = [&](const std::string& prefix) { return name.starts_with(prefix); };
    if (!used_.contains(name) && std::ranges::none_of(ignored_suffixes_, ends_name) &&
        std::ranges::none_of(ignored_prefixes_, starts_name)) {
      throw InputError("{}: the model that config.json describes has no use for the tensor {}", source_, name);
    }
  }
  if (graph_.outputs.empty()) throw std::logic_error("the family names no output");
  return std::move(graph_);
}

Value input(const Scope& model, std::string_view name, DType dtype, size_t width, Rows rows) {
  const Value given = model.builder->add_input(name, {rows, width, dtype});
  return dtype == DType::kI32 ? given : model.builder->add({op::Load{}, {given.id}, width});
}

Value embed(Value ids, const Scope& module, size_t count, size_t width) {
  return add_with_weight(op::Embed{}, {ids.id}, width, module, module / "weight", {count, width});
}

Value embed(const Scope& module, const Scope& owner, size_t vocabulary, size_t width, Rows rows) {
  return add_with_weight(op::Embed{}, {}, width, module, owner / "weight", {vocabulary, width}, rows);
}

Value embed_positions(const Scope& module, size_t positions, size_t offset, size_t width, Rows rows) {
  return add_with_weight(op::EmbedPositions{offset}, {}, width, module, module / "weight", {positions + offset, width},
                         rows);
}

Value tied_linear(Value x, const Scope& module, const Scope& owner, size_t width) {
  return add_with_weight(op::Linear{}, {x.id}, width, module, owner / "weight", {width, x.width});
}

Value linear(Value x, const Scope& module, size_t width, Bias bias) {
  const Value y = tied_linear(x, module, module, width);
  return bias == Bias::kNo ? y : add_bias(y, module);
}

Value beyond_f16(Value x) {
  x.builder->set_large(x);
  return x;
}

Value conv1d(Value x, const Scope& module, size_t width) {
  const WeightId weight = x.builder->transposed_weight((module / "weight").name, width, x.width);
  return add_bias(x.builder->add({op::Linear{}, {x.id}, width, weight, module.name}), module);
}

Value add_bias(Value x, const Scope& module) {
  return add_with_weight(op::AddBias{}, {x.id}, x.width, module, module / "bias", {x.width});
}

Value columns(Value x, size_t first, size_t count) { return x.builder->add({op::Columns{first}, {x.id}, count}); }

Value normalize(Value x, const Scope& module, const Norm& norm) {
  return add_with_weight(op::Normalize{norm}, {x.id}, x.width, module, module / "weight", {norm.width});
}

Value normalize_to_unit(Value x, size_t width, float epsilon) {
  return x.builder->add({op::NormalizeToUnit{{.width = width, .epsilon = epsilon, .offset = 1}}, {x.id}, x.width});
}

Value rms_norm(Value x, const Scope& module, float epsilon) { return normalize(x, module, {x.width, epsilon}); }

Value layer_norm(Value x, const Scope& module, float epsilon, std::string_view gain, std::string_view bias) {
  x = add_with_weight(op::Normalize{{x.width, epsilon, true}}, {x.id}, x.width, module, module / gain, {x.width});
  return add_with_weight(op::AddBias{}, {x.id}, x.width, module, module / bias, {x.width});
}

Value add_row(Value x, const Scope& tensor) {
  return add_with_weight(op::AddBias{}, {x.id}, x.width, tensor, tensor, {1, x.width});
}

Value stored_vector(const Scope& tensor, size_t width) {
  return add_with_weight(op::Vector{}, {}, width, tensor, tensor, {width}, Rows::kOne);
}

Value operator+(Value a, Value b) { return a.builder->add({op::Add{}, {a.id, b.id}, a.width}); }

Value scaled(Value x, float factor) { return factor == 1 ? x : x.builder->add({op::Scale{factor}, {x.id}, x.width}); }

Value scaled(Value x, const Scope& tensor) { return add_with_weight(op::Gain{}, {x.id}, x.width, tensor, tensor, {1}); }

Value soft_capped(Value x, float cap) { return cap == 0 ? x : x.builder->add({op::SoftCap{cap}, {x.id}, x.width}); }

Value activate(Activation activation, Value x, std::optional<Value> times) {
  return x.builder->add({op::Activate{activation}, times ? std::vector{x.id, times->id} : std::vector{x.id}, x.width});
}

Value sinusoids(const Scope& model, op::Sinusoids waves, Rows rows) {
  const size_t width = 2 * waves.frequencies.size();
  return model.builder->add({.op = std::move(waves), .width = width, .rows = rows});
}

Value rotate(Value x, Value angles, const RopeLayout& rotation) {
  return x.builder->add({op::Rope{rotation}, {x.id, angles.id}, x.width});
}

Value relative_bias(const Scope& table, size_t buckets, size_t heads, size_t reach,
                    FunctionRef<size_t(int64_t)> bucket_of) {
  op::RelativeBias lookup;
  for (size_t i = 0; i < bias_columns(reach); ++i) {
    lookup.buckets.push_back(bucket_of(i - bias_margin(reach)));
  }
  return add_with_weight(std::move(lookup), {}, heads * bias_columns(reach), table, table / "weight", {buckets, heads},
                         Rows::kOne);
}

Value attend(Value queries, Value keys, Value values, const AttentionSettings& settings) {
  using enum op::Attention::Role;
  GraphBuilder& builder = *queries.builder;
  const AttentionShape shape{.heads = queries.width / settings.head_dim,
                             .kv_heads = keys.width / settings.head_dim,
                             .head_dim = settings.head_dim,
                             .window = settings.window,
                             .scale = settings.scale.value_or(1 / std::sqrt(settings.head_dim)),
                             .dtype = DType::kF32,
                             .soft_cap = settings.soft_cap,
                             .has_sinks = settings.sinks.has_value()};
  // The encoder's own keys are needed only at once, so they borrow the place that the decoder's first layer gets later.
  const size_t layer = queries.rows == Rows::kSource || settings.is_one_pass ? 0 : builder.cache_layer(keys);
  const auto role = keys.rows == Rows::kSource ? kReadSource : settings.is_one_pass ? kReadOwn : kCausal;
  const bool is_causal = role == kCausal;
  if (!is_causal) builder.add({op::Attention{shape, layer, kWriteSource}, {keys.id, values.id}, 0});
  auto inputs = is_causal ? std::vector{queries.id, keys.id, values.id} : std::vector{queries.id};
  if (const auto last = settings.sinks ? settings.sinks : settings.bias) inputs.push_back(last->id);
  return builder.add({op::Attention{shape, layer, role}, std::move(inputs), queries.width});
}

}  // namespace pintpot
