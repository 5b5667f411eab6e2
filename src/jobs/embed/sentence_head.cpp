#include "jobs/embed/sentence_head.h"

#include <cmath>
#include <numeric>

#include "backends/cpu/rowwise.h"
#include "checkpoint/repository.h"
#include "models/settings.h"
#include "setup/weights/tensor_reader.h"

namespace pintpot {
namespace {

constexpr uint64_t kDenseReadBytes = 256 * kKiB;

/// Each mode's name and its older flag, in the order of Pooling, which is also the order that the flags imply.
constexpr std::pair<std::string_view, std::string_view> kPoolingNames[] = {
    {"cls", "pooling_mode_cls_token"},
    {"max", "pooling_mode_max_tokens"},
    {"mean", "pooling_mode_mean_tokens"},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    {"weightedmean", "pooling_mode_weightedmean_tokens"},
    {"lasttoken", "pooling_mode_lasttoken"}};

/// The last part of a Python class's full name.
std::string class_name(const std::string& full) { return full.substr(full.rfind('.') + 1); }

Config config_in(Repository& folder) {
  if (!folder.contains("config.json")) throw InputError("{} is missing", folder.describe("config.json"));
  return Config(folder.fetch("config.json"));
}

/// Such a module would work on each token, as in ColBERT.
void require_sentence_level(const Config& config) {
  for (const char* key : {"module_input_name", "module_output_name"}) {
    if (config.get<std::string>(key, "sentence_embedding") != "sentence_embedding") {
      throw config.error(key, "is not supported");
    }
  }
}

std::vector<float> read_floats(TensorReader& reader, const StoredTensor& tensor) {
  std::vector<float> values(element_count(tensor.shape));
  const size_t step = reader.most_rows(tensor, 1);
  for (size_t first = 0; first < values.size(); first += step) {
    const size_t count = std::min(step, values.size() - first);
    const size_t element = dtype_bytes(tensor.dtype);
    cpu::convert({reader.bytes(tensor, first * element, count * element), tensor.dtype, 1, count},
                 Matrix::of({&values[first], count}));
  }
  return values;
}

void scale_to_unit_length(std::vector<float>& vector) {
  const double length = std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
  for (float& value : vector) value /= std::max(length, 1e-12);
}

}  // namespace

SentenceHead::SentenceHead(ModelFiles& files, const EmbeddingOptions& options, size_t width)
    : width_(width),
      most_dimensions_(options.truncate_dim.value_or(INT32_MAX)),
      normalizes_last_(options.normalize_embeddings) {
  const std::shared_ptr<Repository>& repository = files.checkpoint().location().repository;
  const auto path = repository->fetch_if_present("modules.json");
  if (!path) {
    poolings_ = {Pooling::kMean};
    return;
  }
  const std::string source = repository->describe("modules.json");
  const Json modules = parse_json(read_file(*path), source);
  if (!modules.is_array() || !std::ranges::all_of(modules, &Json::is_object)) {
    throw InputError("{} is not a list of modules", source);
  }
  for (size_t i = 0; i < modules.size(); ++i) {
    const Config module(modules[i], source);
    const std::string type = class_name(module.get<std::string>("type"));
    const auto place = module.get<std::string>("path", "");
    if (i == 0 ? !place.empty() : !stays_inside(place)) throw module.error("path", "is not supported");
    const auto folder = std::make_shared<Subfolder>(repository, place, Subfolder::Memory::kCountedElsewhere);
    if (i == 1 && type == "Pooling") {
      read_pooling(config_in(*folder));
    } else if (i > 1 && type == "Dense") {
      read_dense(folder);
    } else if (i > 1 && type == "Normalize") {
      modules_.emplace_back(Normalize{});
    } else if (i > 0 || type != "Transformer") {
      throw module.error("type", "is not supported: embed runs Transformer, Pooling, and then Dense and Normalize");
    }
  }
  if (poolings_.empty()) throw InputError("{} has no Pooling module", source);
}

void SentenceHead::read_pooling(const Config& config) {
  const auto named = config.find<std::vector<std::string>>("pooling_mode");
  for (const std::string& name : named.value_or(std::vector<std::string>())) {
    const auto* found = std::ranges::find(kPoolingNames, name, [](const auto& names) { return names.first; });
    if (found == std::end(kPoolingNames)) throw config.error("pooling_mode", "is not supported");
    poolings_.push_back(static_cast<Pooling>(found - kPoolingNames));
  }
  for (size_t mode = 0; !named && mode < std::size(kPoolingNames); ++mode) {
    if (config.get(kPoolingNames[mode].second, false)) poolings_.push_back(static_cast<Pooling>(mode));
  }
  if (poolings_.size() > std::size(kPoolingNames)) throw config.error("pooling_mode", "repeats a mode");
  if (poolings_.empty()) poolings_ = {Pooling::kMean};
  pools_prefix_ = config.get("include_prompt", true);
  width_ *= poolings_.size();
}

void SentenceHead::read_dense(std::shared_ptr<Repository> folder) {
  const Config config = config_in(*folder);
  require_sentence_level(config);
  refuse_if_set(config, {"use_residual"});
  const std::string activation = class_name(config.get<std::string>("activation_function", "Tanh"));
  if (activation != "Tanh" && activation != "Identity") throw config.error("activation_function", "is not supported");
  const size_t outputs = config.count("out_features");
  Checkpoint checkpoint({folder});
  const auto require = [&](const char* name, const Shape& shape) {
    const StoredTensor* tensor = checkpoint.find(name);
    if (tensor != nullptr && tensor->shape == shape && is_plain_float(tensor->dtype)) return;
    throw InputError("{} must hold {} as {} floats", folder->describe(""), name, format_shape(shape));
  };
  require("linear.weight", {outputs, width_});
  if (config.get("bias", true) || checkpoint.tensors().size() > 1) require("linear.bias", {outputs});
  width_ = outputs;
  modules_.emplace_back(Dense{std::move(checkpoint), activation == "Tanh"});
}

void SentenceHead::reserve(Ledger& ledger) const {
  // A few vectors, and one's text on its way out.
  ledger.reserve("pooled embedding", 64 * width_);
  for (const auto& module : modules_) {
    const auto* dense = std::get_if<Dense>(&module);
    if (dense == nullptr) continue;
    uint64_t bytes = dense->checkpoint.memory_bytes();
    for (const auto& [name, tensor] : dense->checkpoint.tensors()) bytes += element_count(tensor.shape) * sizeof(float);
    ledger.reserve("dense modules", bytes);
    ledger.reserve_shared("reading dense modules", TensorReader::memory_bytes(kDenseReadBytes), Phase::kAlways);
  }
}

void SentenceHead::load(const Resources& resources) {
  for (auto& module : modules_) {
    auto* dense = std::get_if<Dense>(&module);
    if (dense == nullptr || !dense->weight.empty()) continue;
    const std::vector<File> files = dense->checkpoint.open(resources.scratch);
    TensorReader reader(files, kDenseReadBytes);
    const StoredTensor& weight = *dense->checkpoint.find("linear.weight");
    const StoredTensor* bias = dense->checkpoint.find("linear.bias");
    dense->bias = bias != nullptr ? read_floats(reader, *bias) : std::vector<float>(weight.shape.front());
    dense->weight = read_floats(reader, weight);
  }
}

std::vector<float> SentenceHead::pool(const Matrix& states, size_t skipped) const {
  using enum Pooling;
  std::vector<float> pooled(poolings_.size() * states.columns);
  float* result = pooled.data();
  for (const Pooling mode : poolings_) {
    const size_t first = mode == kLastToken ? states.rows - 1 : skipped;
    const size_t end = mode == kCls ? first + 1 : states.rows;
    if (mode == kMax) std::fill_n(result, states.columns, -HUGE_VALF);
    float total = 0;
    for (size_t token = first; token < end; ++token) {
      const float weight = mode == kWeightedMean ? token + 1 : 1;
      total += weight;
      std::transform(result, result + states.columns, states.row<float>(token), result,
                     [&](float sum, float x) { return mode == kMax ? std::max(sum, x) : sum + weight * x; });
    }
    const float divisor = mode == kMax ? 1 : mode == kMeanSqrtLength ? std::sqrt(total) : total;
    result = std::transform(result, result + states.columns, result, [&](float sum) { return sum / divisor; });
  }
  return pooled;
}

std::vector<float> SentenceHead::apply(const Matrix& states, size_t skipped) const {
  std::vector<float> vector = pool(states, std::min(skipped, states.rows - 1));
  for (const auto& module : modules_) {
    const auto* dense = std::get_if<Dense>(&module);
    if (dense == nullptr) {
      scale_to_unit_length(vector);
      continue;
    }
    const std::vector<float> x = std::exchange(vector, dense->bias);
    for (size_t i = 0; i < vector.size(); ++i) {
      vector[i] = std::inner_product(x.begin(), x.end(), &dense->weight[i * x.size()], vector[i]);
      if (dense->has_tanh) vector[i] = std::tanh(vector[i]);
    }
  }
  vector.resize(std::min(vector.size(), most_dimensions_));
  if (normalizes_last_) scale_to_unit_length(vector);
  return vector;
}

}  // namespace pintpot
