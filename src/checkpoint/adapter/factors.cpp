// How AdapterBinder fits a pair of LoRA factors to a matrix, or to a stack of experts.
#include <algorithm>

#include "checkpoint/adapter/binder.h"

namespace pintpot {
namespace {

using NameParts = std::vector<std::string_view>;

/// The names under which files may store one expert's parts of a fused parameter.
std::vector<NameParts> part_names(std::string_view parameter) {
  if (parameter == "gate_up_proj") return {{"gate_proj", "up_proj"}, {"w1", "w3"}};
  if (parameter == "down_proj") return {{parameter}, {"w2"}};
  return {{parameter}};
}

StoredTensor slice_rows(const StoredTensor& tensor, uint64_t columns, uint64_t first, uint64_t count) {
  const uint64_t row_bytes = columns * dtype_bytes(tensor.dtype);
  return {tensor.dtype, {count, columns}, tensor.file, tensor.offset + first * row_bytes, count * row_bytes};
}

/// [outputs, inputs] of one matrix of B * A. A convolution's kernel counts among the inputs.
Shape matmul_shape(const Adapter::Factors& pair) {
  return {pair.b->shape[0], element_count(pair.a->shape) / pair.a->shape[0]};
}

Shape flipped(const Shape& shape) { return {shape.rbegin(), shape.rend()}; }

}  // namespace

void AdapterBinder::bind_factors(const std::string& module, const std::vector<Factors>& pairs) {
  if (const auto tensor = names_.find(module + ".weight"); tensor && tensors_.contains(*tensor) && pairs.size() == 1) {
    return bind_matrix(module, pairs.front(), *tensor);
  }
  // peft wraps a module once for each parameter, so the last one, down_proj, has the outermost pair.
  std::vector<std::string> parameters = settings_.targeted_parameters(module);
  std::erase_if(parameters, [&](const std::string& parameter) { return find_stack(module, parameter).empty(); });
  const auto others = std::ranges::partition(parameters, [](const std::string& name) { return name == "down_proj"; });
  if (parameters.size() != pairs.size()) return unmatched_.push_back(module);
  if (others.size() > 1) {
    throw InputError("{}: cannot tell which factors of {} belong to which parameter", adapter_.name(), module);
  }
  for (size_t i = 0; i < pairs.size(); ++i) {
    bind_stack(module + '.' + parameters[i], pairs[i], find_stack(module, parameters[i]));
  }
}

void AdapterBinder::check_rank(const std::string& name, const Factors& pair, uint64_t rank) const {
  if (pair.a->shape[0] == rank && element_count(pair.b->shape) / pair.b->shape[0] == rank) return;
  throw InputError("{}: the factors of {} have the shapes {} and {}, but {} calls for a rank of {}", adapter_.name(),
                   name, format_shape(pair.a->shape), format_shape(pair.b->shape), kAdapterConfigFile, rank);
}

/// A is [matrices, rank, inputs], but B is [outputs, rank, matrices].
edit::LowRank AdapterBinder::product(const Factors& pair, uint64_t matrices, bool input_major, float scale) {
  const uint64_t rank = pair.a->shape[0] / matrices;
  const uint64_t outputs = matmul_shape(pair)[0];
  const uint64_t inputs = matmul_shape(pair)[1];
  const StoredTensor a = placed(*pair.a);
  const StoredTensor b = placed(*pair.b);
  if (input_major) {
    return {model_.reordered(a, {matrices, inputs, rank}, {rank * inputs, 1, inputs}),
            model_.reordered(b, {matrices, rank, outputs}, {1, matrices, rank * matrices}), rank, scale, inputs};
  }
  return {matrices == 1 ? b : model_.reordered(b, {matrices, outputs, rank}, {1, rank * matrices, matrices}), a, rank,
          scale, outputs};
}

/// peft overwrites fan_in_fan_out at each layer, so the saved flag describes only the last one.
bool AdapterBinder::is_input_major(const std::string& module, const Factors& pair, const Shape& shape) const {
  if (pair.is_embedding) return true;
  const bool flag = settings_.config().get("fan_in_fan_out", false);
  // The flag is trusted only for a module that is named like GPT-2's.
  if ((flag || model_.modules_.has_conv1d) && has_conv1d_name(module)) return true;
  return flag && shape != matmul_shape(pair);
}

void AdapterBinder::bind_matrix(const std::string& module, const Factors& pair, const std::string& tensor) {
  const Shape& stored = tensors_.at(tensor).shape;
  const bool is_parameter = !settings_.targeted_parameters(module).empty();
  const std::string name = is_parameter ? module + ".weight" : module;
  check_rank(module, pair, settings_.rank(name));
  if (stored.size() < 2 || stored[0] == 0) fail_shape("the update of " + module, matmul_shape(pair), tensor);
  const Shape shape = {stored[0], element_count(stored) / stored[0]};
  const Recipe& base = tensors_.at(tensor);
  const bool has_row_for_each_output = base.source.encoding && !base.transposes && !pair.is_embedding;
  const bool input_major = base.transposes || (!has_row_for_each_output && is_input_major(module, pair, shape));
  const Shape update = input_major ? flipped(matmul_shape(pair)) : matmul_shape(pair);
  if (update != shape) fail_shape("the update of " + module, update, tensor);
  const auto check_vector = [&](const char* role, const StoredTensor& vector) {
    if (element_count(vector.shape) != pair.b->shape[0]) fail_shape(module + role, vector.shape, tensor);
    return placed(vector);
  };

  const float scale = settings_.scale(name);
  const std::vector<std::string> uses = claim(tensor, keeps_ties_);
  if (uses.empty() && !keeps_ties_) throw InputError("{} adapts {} under two names", adapter_.name(), tensor);
  if (uses.empty()) return;
  std::vector<Edit> edits = {product(pair, 1, input_major, scale)};
  if (pair.magnitudes) {
    const StoredTensor lengths = check_vector(".lora_magnitude_vector", *pair.magnitudes);
    if (input_major) {
      edits.emplace_back(edit::NormalizeColumns{lengths, shape[0]});
    } else {
      edits.emplace_back(edit::NormalizeRows{lengths});
    }
  }
  for (const std::string& use : uses) {
    for (const Edit& edit : edits) add_edit(use, shape[1], edit);
  }
  if (!pair.bias) return;
  const std::string bias = std::string(parent_of(tensor)) + ".bias";
  if (!tensors_.contains(bias)) return unmatched_.push_back(module + ".lora_B.bias");
  if (tensors_.at(bias).shape != pair.bias->shape) fail_shape(module + ".lora_B.bias", pair.bias->shape, bias);
  add_edit(bias, 1, edit::Add{check_vector(".lora_B.bias", *pair.bias), scale});
}

std::vector<std::string> AdapterBinder::find_stack(const std::string& module, const std::string& parameter) const {
  if (const auto fused = names_.find(module + '.' + parameter)) return {*fused};
  for (const NameParts& parts : part_names(parameter)) {
    std::vector<std::string> tensors;
    const auto next = [&] {
      const size_t i = tensors.size();
      return names_.find(std::format("{}.{}.{}.weight", module, i / parts.size(), parts[i % parts.size()]));
    };
    while (const auto tensor = next()) tensors.push_back(*tensor);
    if (tensors.size() > 1 && tensors.size() % parts.size() == 0) return tensors;
  }
  return {};
}

/// Needed for square experts, whose shapes do not show their orientation.
bool AdapterBinder::is_stack_input_major(const std::string& name, const Recipe& base) const {
  if (model_.modules_.experts != ModuleFacts::Experts::kAsUsual) return !base.source.encoding || base.transposes;
  if (const auto known = settings_.stacks_are_input_major()) return *known;
  throw InputError("{}: cannot tell how peft 0.19 oriented the square experts of {}", adapter_.name(), name);
}

void AdapterBinder::bind_stack(const std::string& name, const Factors& pair, const std::vector<std::string>& tensors) {
  const Shape stored = tensors_.at(tensors.front()).shape;
  const uint64_t parts = tensors.size() > 1 && leaf_of(name) == "gate_up_proj" ? 2 : 1;
  const auto fail = [&](const std::string& tensor) { fail_shape("the update of " + name, matmul_shape(pair), tensor); };
  if (stored.size() != 2 && (stored.size() != 3 || tensors.size() > 1)) fail(tensors.front());
  if (pair.magnitudes || pair.bias) {
    throw InputError("{}: DoRA and lora_bias are not implemented for the parameter {}", adapter_.name(), name);
  }
  const uint64_t experts = stored.size() == 3 ? stored[0] : tensors.size() / parts;
  const uint64_t rows = stored[stored.size() - 2];
  const Shape matrix = {rows * parts, stored.back()};
  if (matrix != matmul_shape(pair) && matrix != flipped(matmul_shape(pair))) fail(tensors.front());
  check_rank(name, pair, experts * settings_.rank(name));

  const bool input_major = matrix[0] == matrix[1] && experts > 1
                               ? is_stack_input_major(name, tensors_.at(tensors.front()))
                               : matrix != matmul_shape(pair);
  const edit::LowRank whole = product(pair, experts, input_major, settings_.scale(name));
  if (tensors.size() == 1) return add_edit(tensors.front(), matrix[1], whole);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors_.at(tensors[i]).shape != stored) fail(tensors[i]);
    add_edit(tensors[i], matrix[1],
             edit::LowRank{slice_rows(whole.left, whole.rank, i * rows, rows),
                           slice_rows(whole.right, matrix[1], i / parts * whole.rank, whole.rank), whole.rank,
                           whole.scale, rows});
  }
}

}  // namespace pintpot
