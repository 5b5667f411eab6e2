#include "checkpoint/gguf/write_config.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/gguf/read_config.h"
#include "checkpoint/rope_settings.h"

namespace pintpot::gguf {
namespace {

/// Normalizes the RoPE settings to transformers 4's rope_theta and rope_scaling.
void flatten_rope(const Config& text, Json& settings) {
  Config rope = text.get(text.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters", Config());
  if (const auto local = rope.find<Config>("sliding_attention")) {
    if (local->get<std::string>("rope_type", "default") != "default") {
      throw local->error("rope_type", "cannot be stored in GGUF");
    }
    if (local->has("rope_theta")) settings["rope_local_base_freq"] = local->positive("rope_theta");
  }
  rope = rope.get("full_attention", rope);
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
    if (rope.is_set(key)) settings[key] = rope.positive(key);
  }
  Json& scaling = settings["rope_scaling"] = rope.json();
  scaling["rope_type"] = rope_type_of(rope);
  constexpr const char* kOriginal = "original_max_position_embeddings";
  if (text.is_set(kOriginal)) scaling[kOriginal] = text.count(kOriginal);
  if (!scaling.contains(kOriginal)) scaling[kOriginal] = settings["max_position_embeddings"];
}

Config resolve(const Config& given) {
  Json settings = given.json();
  const size_t heads = given.count("num_attention_heads");
  settings["num_key_value_heads"] = given.count("num_key_value_heads", heads);
  settings["head_dim"] = given.count("head_dim", given.count("hidden_size") / heads);
  settings["rms_norm_eps"] = given.get("rms_norm_eps", 1e-6);
  settings["rope_theta"] = given.positive("rope_theta", 10000);
  flatten_rope(given, settings);
  return {std::move(settings), given.source()};
}

class ConfigWriter {
 public:
  ConfigWriter(WrittenConfig& written, Metadata& metadata)
      : written_(written), config_(written.config), architecture_(written.architecture), metadata_(metadata) {}

  void write() {
    check_implied();
    metadata_.add_text("general.architecture", architecture_.name);
    metadata_.add_text("general.type", "model");
    for (const Names& names : usual_settings()) {
      if (names.gguf == "context_length") {
        metadata_.add_count(key(names.gguf), context());
      } else {
        copy(config_, names.transformers, names.gguf);
      }
    }
    for (const Names& names : architecture_.settings) {
      if (config_.is_set(names.transformers)) copy(config_, names.transformers, names.gguf);
    }
    const size_t head_dim = config_.count("head_dim");
    const auto rotated = static_cast<size_t>(head_dim * config_.positive("partial_rotary_factor", 1));
    metadata_.add_count(key("attention.value_length"), head_dim);
    metadata_.add_count(key("rope.dimension_count"), rotated);
    write_scaling(config_.get<Config>("rope_scaling"), rotated);
  }

 private:
  std::string key(std::string_view name) const { return std::format("{}.{}", architecture_.name, name); }

  void copy(const Config& from, std::string_view name, std::string_view as) {
    is_real_setting(as) ? metadata_.add_real(key(as), from.positive(name))
                        : metadata_.add_count(key(as), from.count(name));
  }

  void check_implied() const {
    const Json implied = implied_settings(config_, architecture_);
    for (const auto& [name, value] : implied.items()) {
      if (!config_.is_set(name) || config_.json().at(name) == value) continue;
      throw config_.error(name,
                          std::format("cannot be stored in GGUF, and llama.cpp would use {:.80}", dump_json(value)));
    }
    const Json assumed = parse_json(architecture_.file_defaults, architecture_.name);
    for (const auto& [name, _] : assumed.items()) {
      if (!config_.is_set(name)) throw config_.error(name, "cannot be turned off in GGUF");
    }
    if (architecture_.window_period == 0) return;
    if (!config_.has("layer_types") &&
        config_.count("sliding_window_pattern", architecture_.window_period) != architecture_.window_period) {
      throw config_.error("sliding_window_pattern", "cannot be stored in GGUF");
    }
    if (config_.is_set("use_bidirectional_attention")) {
      throw config_.error("use_bidirectional_attention", "cannot be stored in GGUF");
    }
  }

  /// Where llama.cpp has no sliding window, its results are right only within the window.
  size_t context() const {
    const size_t positions = config_.count("max_position_embeddings");
    const bool slides = architecture_.window_period == 0 && config_.is_set("sliding_window") &&
                        architecture_.window != Window::kIgnored &&
                        config_.get("use_sliding_window", architecture_.window == Window::kOnUnlessDisabled);
    if (!slides || config_.count("sliding_window") >= positions) return positions;
    written_.notes.push_back(std::format("llama.cpp has no sliding window for {}, so the file's context is {}, not {}",
                                         architecture_.name, config_.count("sliding_window"), positions));
    return config_.count("sliding_window");
  }

  void write_scaling(const Config& scaling, size_t rotated) {
    const auto type = scaling.get<std::string>("rope_type");
    if (type == "default" || type == "dynamic") return;
    if (std::ranges::count(architecture_.rope_types, type) == 0) {
      throw scaling.error("rope_type", std::format("is not implemented by llama.cpp for {}", architecture_.name));
    }
    if (type == "llama3") {
      written_.vectors[kRopeFactors] = llama3_rope_factors(scaling, config_.positive("rope_theta"), rotated);
    } else if (type == "longrope" || type == "su") {
      write_long_rope(scaling);
    } else {
      metadata_.add_text(key("rope.scaling.type"), type);
      scaling.positive("factor");
      if (type == "yarn") write_yarn(scaling);
      for (const Names& names : rope_scaling_settings()) {
        if (scaling.is_set(names.transformers))
          copy(scaling, names.transformers, std::format("rope.scaling.{}", names.gguf));
      }
    }
  }

  /// For these architectures llama.cpp reads none of its keys that start with yarn_.
  void write_yarn(const Config& scaling) {
    for (const auto& [name, usual] : {std::pair("beta_fast", 32.0), {"beta_slow", 1.0}}) {
      if (scaling.is_set(name) && scaling.positive(name) != usual) {
        throw scaling.error(name, std::format("cannot be stored in GGUF, and llama.cpp would use {}", usual));
      }
    }
    if (scaling.has("truncate") && !scaling.is_set("truncate"))
      throw scaling.error("truncate", "cannot be stored in GGUF");
    for (const char* name : {"mscale", "mscale_all_dim"}) {
      if (scaling.is_set(name)) throw scaling.error(name, "cannot be stored in GGUF");
    }
    const double usual = yarn_gain(scaling.positive("factor"));
    const double gain = yarn_scale(scaling, scaling.positive("factor"));
    if (std::abs(gain / usual - 1) < 1e-6) return;
    if (architecture_.window_period > 0) {
      throw scaling.error("attention_factor",
                          "cannot be stored in GGUF: llama.cpp would apply it within the windows too");
    }
    metadata_.add_real(key("rope.scaling.attn_factor"), gain / usual);
  }

  void write_long_rope(const Config& scaling) {
    scaling.json().at("long_factor").get_to(written_.vectors[kLongRopeFactors]);
    scaling.json().at("short_factor").get_to(written_.vectors[kShortRopeFactors]);
    metadata_.add_real(key("rope.scaling.attn_factor"),
                       longrope_scale(scaling, config_.count("max_position_embeddings"),
                                      config_.count("original_max_position_embeddings")));
  }

  WrittenConfig& written_;
  const Config& config_;
  const Architecture& architecture_;
  Metadata& metadata_;
};

}  // namespace

WrittenConfig::WrittenConfig(const Architecture& target, const Config& settings, Metadata& metadata)
    : architecture(target), config(resolve(settings)) {
  ConfigWriter(*this, metadata).write();
}

std::vector<std::pair<Names, double>> sampling_defaults(const Config& generation) {
  std::vector<std::pair<Names, double>> defaults;
  for (const Names& names : sampling_settings()) {
    const auto value = generation.find<double>(names.transformers);
    const bool applies = generation.is_set("do_sample") || names.transformers == "repetition_penalty";
    if (value && applies) defaults.emplace_back(names, *value);
  }
  return defaults;
}

}  // namespace pintpot::gguf
