#include "checkpoint/gguf/read_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <set>

#include "checkpoint/rope_settings.h"

namespace pintpot::gguf {
namespace {

constexpr size_t kMaxLayers = 4096;

/// The number of full rotations that a RoPE pair makes over `positions`.
double turns_of(size_t pair, double theta, size_t head_dim, double positions) {
  return positions * std::pow(theta, -2.0 * pair / head_dim) / (2 * std::numbers::pi);
}

Json llama3_scaling(double factor, double low, double high, size_t original) {
  return {{"rope_type", "llama3"},
          {"factor", factor},
          {"low_freq_factor", low},
          {"high_freq_factor", high},
          {"original_max_position_embeddings", original}};
}

/// GGUF stores only the result of Llama 3's RoPE scaling: divisors that ramp, by frequency, from 1 to a factor. This
/// recovers the settings.
std::optional<Json> fit_llama3_scaling(const std::vector<float>& factors, double theta, size_t context) {
  const size_t head_dim = 2 * factors.size();
  const double factor = std::ranges::max(factors);
  if (!std::ranges::all_of(factors, [](float value) { return value >= 1 && std::isfinite(value); }))
    return std::nullopt;
  const auto fits = [&](const Json& scaling) {
    return std::ranges::equal(factors, llama3_rope_factors({scaling, ""}, theta, head_dim),
                              [](float given, float made) { return std::abs(given - made) <= 2e-5 * given; });
  };
  if (Json published = llama3_scaling(factor, 1, 4, 8192); fits(published)) return published;

  const auto original = static_cast<size_t>(std::max(1.0, context / factor));
  const auto turns = [&](size_t pair) { return turns_of(pair, theta, head_dim, original); };
  const auto share = [&](size_t pair) { return (factor / factors[pair] - 1) / (factor - 1); };
  // Any two points on the ramp determine it.
  const size_t first = std::ranges::count(factors, 1.0F);
  const size_t end = factors.size() - std::ranges::count(factors, static_cast<float>(factor));
  for (const auto& [fast, slow] : {std::pair(first, end - 1), {first - 1, first}, {first, end}}) {
    if (fast >= slow || slow >= factors.size()) continue;
    const double width = (turns(fast) - turns(slow)) / (share(fast) - share(slow));
    const double low = turns(slow) - share(slow) * width;
    if (!(low > 0 && width > 0)) continue;
    if (Json scaling = llama3_scaling(factor, low, low + width, original); fits(scaling)) return scaling;
  }
  return std::nullopt;
}

/// Pairs of Ollama's key and llama.cpp's, without the architecture's prefix.
constexpr auto kOllamaKeys = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"attention.head_dim", "attention.key_length"},
    {"rope.global.freq_base", "rope.freq_base"},
    {"rope.local.freq_base", "rope.freq_base_swa"},
    {"rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"},
    {"rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"},
    {"rope.scaling.extrapolation_factor", "rope.scaling.yarn_ext_factor"},
});

/// Returns the header's values as llama.cpp's converter would have written them for the text model.
Config usual_values(const Header& header, const Architecture& architecture) {
  const Config& given = header.values();
  const std::string prefix = given.get<std::string>("general.architecture") + '.';
  Json values = Json::object();
  for (const auto& [key, value] : given.json().items()) {
    const std::string name = key.starts_with(prefix) ? key.substr(prefix.size()) : "";
    if (name.starts_with("vision.") || name.starts_with("mm.")) continue;
    const auto other = std::ranges::find(kOllamaKeys, name, [](const auto& keys) { return keys.first; });
    if (other == kOllamaKeys.end()) {
      values[key] = value;
    } else {
      values.emplace(prefix + std::string(other->second), Json(value));
    }
  }
  if (architecture.is_from_ollama(given)) architecture.ollama.complete(given, values);
  return {std::move(values), given.source()};
}

class ConfigReader {
 public:
  ConfigReader(const Header& header, const Architecture& architecture)
      : header_(header), values_(usual_values(header, architecture)), architecture_(architecture) {}

  Json read(std::string_view model_type) {
    config_ = {{"architectures", Json::array({architecture_.model_class})}, {"model_type", model_type}};
    config_.update(parse_json(architecture_.file_defaults, architecture_.name));
    for (const char* name : {"context_length", "embedding_length", "feed_forward_length", "block_count",
                             "attention.head_count", "attention.layer_norm_rms_epsilon"}) {
      values_.positive(key(name));
    }
    for (const Names& names : usual_settings()) copy(names.gguf, config_, names.transformers);
    for (const Names& names : architecture_.settings) copy(names.gguf, config_, names.transformers);
    fill_defaults();
    read_tensor_facts();
    read_rope();
    config_.update(implied_settings({config_, values_.source()}, architecture_));
    if (architecture_.window_period > 0) read_window_pattern();
    refuse_unread_keys();
    return std::move(config_);
  }

 private:
  /// Returns the full key, and marks it as read.
  const std::string& key(std::string_view name) {
    return *read_.insert(std::format("{}.{}", architecture_.name, name)).first;
  }

  /// llama.cpp takes 0 for none.
  void copy(std::string_view name, Json& object, std::string_view as) {
    const std::string& from = key(name);
    if (values_.get(from, 0.0) == 0) return;
    if (!std::isfinite(values_.positive(from))) throw values_.error(from, "should be a finite number");
    object[as] = is_real_setting(name) ? Json(values_.positive(from)) : Json(values_.count(from));
  }

  void fill_defaults() {
    const size_t heads = config_["num_attention_heads"];
    config_.emplace("num_key_value_heads", heads);
    config_.emplace("head_dim", config_["hidden_size"].get<size_t>() / heads);
    config_.emplace("rope_theta", 10000.0);
    if (const std::string& width = key("attention.value_length");
        values_.has(width) && values_.count(width) != config_["head_dim"]) {
      throw values_.error(width, "differs from the keys' width, which is not implemented");
    }
  }

  /// Ollama's converter writes empty rope factors for a Phi that has none.
  bool has_tensor(const char* name) const {
    const auto found = header_.tensors().find(name);
    return found != header_.tensors().end() && found->second.shape != Shape{0};
  }

  void read_tensor_facts() {
    config_["tie_word_embeddings"] = !has_tensor("output.weight");
    if (has_tensor("blk.0.attn_output.bias")) config_["attention_bias"] = true;
    if (has_tensor("blk.0.ffn_down.bias")) config_["mlp_bias"] = true;
    const auto table = header_.tensors().find("token_embd.weight");
    if (table == header_.tensors().end()) return;
    config_["vocab_size"] = table->second.shape.front();
    const uint32_t type = table->second.type;
    config_["dtype"] = type == kF32.id ? "float32" : type == kF16.id ? "float16" : "bfloat16";
  }

  std::vector<float> read_factors(const char* name, size_t width) const {
    if (!has_tensor(name)) throw InputError("{} lacks tensor {}", values_.source(), name);
    std::vector<float> factors = header_.read_vector(name);
    if (2 * factors.size() != width)
      throw InputError("{}: {} should have {} values", values_.source(), name, width / 2);
    return factors;
  }

  void read_rope() {
    const size_t head_dim = config_["head_dim"];
    const size_t width = values_.count(key("rope.dimension_count"), head_dim);
    if (width != head_dim) config_["partial_rotary_factor"] = static_cast<double>(width) / head_dim;

    Json scaling = Json::object();
    copy("rope.scale_linear", scaling, "factor");
    for (const Names& names : rope_scaling_settings()) {
      copy(std::format("rope.scaling.{}", names.gguf), scaling, names.transformers);
    }
    const std::string& type_key = key("rope.scaling.type");
    auto type = values_.get<std::string>(type_key, "linear");
    if (type != "none" && type != "linear" && type != "yarn" && type != "longrope") {
      throw values_.error(type_key, "is not implemented");
    }
    if (type == "none" || scaling.value("factor", 1.0) == 1) type.clear();
    if (type == "linear") scaling = {{"factor", scaling["factor"]}};
    if (type == "yarn") {
      scaling.emplace("original_max_position_embeddings", Json(config_["max_position_embeddings"]));
      if (const auto truncate = values_.find<bool>(key("rope.scaling.yarn_truncate"))) scaling["truncate"] = *truncate;
      read_yarn_gain(scaling);
    }
    scaling["rope_type"] = type;
    if (!type.empty()) config_["rope_scaling"] = scaling;
    if (has_tensor(kRopeFactors) || has_tensor(kLongRopeFactors) || has_tensor(kShortRopeFactors)) {
      if (!type.empty()) throw values_.error(type_key, "is not implemented together with a tensor of rope factors");
      has_tensor(kRopeFactors) ? read_llama3_rope(width) : read_long_rope(width);
    }
  }

  void read_yarn_gain(Json& scaling) {
    if (const std::string& mix = key("rope.scaling.yarn_ext_factor"); values_.get(mix, 1.0) != 1) {
      throw values_.error(mix, "is not implemented");
    }
    // The converter writes two settings under this key: attn_factor multiplies the usual gain, and attention_factor
    // replaces it. Published configs use the second only to spell the usual gain out.
    const double usual = yarn_gain(scaling["factor"]);
    const double stated = values_.positive(key("rope.scaling.yarn_attn_factor"), 1);
    const double multiplier =
        (std::abs(stated - usual) < 1e-4 ? 1 : stated) * values_.positive(key("rope.scaling.attn_factor"), 1);
    if (multiplier != 1) scaling["attention_factor"] = multiplier * usual;
  }

  /// A flag for each layer that has a window, or the period of those that have none.
  void read_window_pattern() {
    const std::string& name = key("attention.sliding_window_pattern");
    if (!values_.has(name) || !config_.contains("sliding_window")) return;
    Json& types = config_["layer_types"];
    const bool is_list = values_.json().at(name).is_array();
    if (is_list && header_.length(name) != types.size())
      throw values_.error(name, "should have an item for each layer");
    const std::vector<float> flags = is_list ? header_.numbers(name) : std::vector<float>();
    for (size_t layer = 0; layer < types.size(); ++layer) {
      const bool slides = is_list ? flags[layer] != 0 : (layer + 1) % values_.count(name) != 0;
      types[layer] = slides ? "sliding_attention" : "full_attention";
    }
  }

  void read_llama3_rope(size_t width) {
    const std::vector<float> factors = read_factors(kRopeFactors, width);
    if (std::ranges::count(factors, 1.0F) == std::ssize(factors)) return;
    const auto scaling = fit_llama3_scaling(factors, config_["rope_theta"], config_["max_position_embeddings"]);
    if (!scaling) throw InputError("{}: {} is not a Llama 3 RoPE scaling", values_.source(), kRopeFactors);
    config_["rope_scaling"] = *scaling;
  }

  void read_long_rope(size_t width) {
    config_["rope_scaling"] = {{"rope_type", "longrope"},
                               {"long_factor", read_factors(kLongRopeFactors, width)},
                               {"short_factor", read_factors(kShortRopeFactors, width)},
                               {"attention_factor", values_.positive(key("rope.scaling.attn_factor"), 1)}};
  }

  void refuse_unread_keys() {
    // These change nothing.
    for (const char* name : {"rope.scaling.finetuned", "attention.layer_norm_epsilon", "tensor_data_layout"}) key(name);
    for (const char* name : {"rope.scaling.attn_factor", "rope.scaling.yarn_attn_factor"}) {
      if (values_.get(std::format("{}.{}", architecture_.name, name), 1.0) == 1) key(name);
    }
    if (const std::string& causal = key("attention.causal"); !values_.get(causal, true)) {
      throw values_.error(causal, "is not implemented");
    }
    const std::string prefix = key("");
    for (const auto& [name, value] : values_.json().items()) {
      if (name.starts_with(prefix) && !read_.contains(name) && (value.is_array() || values_.is_set(name))) {
        throw values_.error(name, "is not implemented");
      }
    }
  }

  const Header& header_;
  const Config values_;
  const Architecture& architecture_;
  std::set<std::string> read_;
  Json config_;
};

}  // namespace

Json read_config(const Header& header, const ReadableArchitecture& readable) {
  return ConfigReader(header, *readable.architecture).read(readable.model_type);
}

Json implied_settings(const Config& config, const Architecture& architecture) {
  Json settings = parse_json(architecture.implied, architecture.name);
  const size_t layers = config.count("num_hidden_layers");
  if (layers > kMaxLayers) throw config.error("num_hidden_layers", std::format("is past the limit of {}", kMaxLayers));
  if (architecture.imply_more != nullptr) architecture.imply_more(config, settings);
  for (size_t layer = 1; architecture.window_period > 0 && layer <= layers; ++layer) {
    const bool slides = config.is_set("sliding_window") && layer % architecture.window_period != 0;
    settings["layer_types"].push_back(slides ? "sliding_attention" : "full_attention");
  }
  return settings;
}

std::vector<float> llama3_rope_factors(const Config& scaling, double theta, size_t head_dim) {
  const double factor = scaling.positive("factor");
  const double low = scaling.positive("low_freq_factor");
  const double high = scaling.positive("high_freq_factor");
  const size_t original = scaling.count("original_max_position_embeddings");
  std::vector<float> factors;
  for (size_t pair = 0; pair < head_dim / 2; ++pair) {
    const double turns = turns_of(pair, theta, head_dim, original);
    const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
    factors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
  }
  return factors;
}

}  // namespace pintpot::gguf
