#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

// Frequencies are rounded to f32 at the same steps as in transformers: a position multiplies any difference.
namespace pintpot {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// Slows a frequency down by `factor`, to the degree `share` from 0 to 1.
float interpolate(float frequency, double factor, double share) {
  const auto t = static_cast<float>(std::clamp(share, 0.0, 1.0));
  return t * (frequency / static_cast<float>(factor)) + (1 - t) * frequency;
}

void scale_as_llama3(const Config& scaling, double factor, double original, op::Sinusoids& rope) {
  const double low = scaling.positive("low_freq_factor");
  const double high = scaling.positive("high_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double turns = original * frequency / kTurn;
    frequency = interpolate(frequency, factor, high == low ? turns < low : (high - turns) / (high - low));
  }
}

void scale_as_yarn(const Config& scaling, double factor, double original, double theta, op::Sinusoids& rope) {
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_that_turns = [&](const char* key, double fallback) {
    const double turns = scaling.is_set(key) ? scaling.positive(key) : fallback;
    return pairs * std::log(original / (turns * kTurn)) / std::log(theta);
  };
  const bool whole = !scaling.has("truncate") || scaling.is_set("truncate");
  const double fast = pair_that_turns("beta_fast", 32);
  const double slow = pair_that_turns("beta_slow", 1);
  const double low = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double high = std::min(whole ? std::ceil(slow) : slow, 2 * pairs - 1);
  for (size_t i = 0; i < rope.frequencies.size(); ++i) {
    rope.frequencies[i] = interpolate(rope.frequencies[i], factor, (i - low) / (high == low ? 0.001 : high - low));
  }

  const auto gain = [&](double strength) { return factor <= 1 ? 1 : 1 + 0.1 * strength * std::log(factor); };
  const bool is_ratio = scaling.is_set("mscale") && scaling.is_set("mscale_all_dim");
  rope.scale = scaling.get(
      "attention_factor",
      is_ratio ? gain(scaling.get<double>("mscale")) / gain(scaling.get<double>("mscale_all_dim")) : gain(1));
}

}  // namespace

Rope read_rope(const Config& config, size_t head_dim, size_t context) {
  const Config scaling = config.get(config.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters", Config());
  for (const Config& place : {config, scaling}) {
    if (place.get("partial_rotary_factor", 1.0) != 1) throw place.error("partial_rotary_factor", "is not supported");
    for (const char* layer_type : {"full_attention", "sliding_attention"}) {
      if (place.has(layer_type)) throw place.error(layer_type, "is not supported: all layers must share one rope");
    }
  }
  const double theta = scaling.positive("rope_theta", config.positive("rope_theta", 10000));
  op::Sinusoids rope;
  for (size_t i = 0; i < head_dim; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_dim);
    rope.frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }

  const char* type_key = scaling.has("rope_type") ? "rope_type" : "type";
  const auto type = scaling.get<std::string>(type_key, "default");
  // Dynamic scaling changes nothing within the model's own positions, and we stay within them.
  if (type == "default" || type == "dynamic") return {rope, context};

  constexpr const char* kOriginal = "original_max_position_embeddings";
  const auto original = static_cast<double>(config.count(kOriginal, scaling.count(kOriginal, context)));
  double factor = 0;
  if (type == "linear") {
    factor = scaling.positive("factor");
    for (float& frequency : rope.frequencies) frequency = interpolate(frequency, factor, 1);
  } else if (type == "llama3") {
    factor = scaling.positive("factor");
    scale_as_llama3(scaling, factor, original, rope);
  } else if (type == "yarn") {
    factor = scaling.positive("factor", context / original);
    scale_as_yarn(scaling, factor, original, theta, rope);
  } else {
    throw scaling.error(type_key, "is an unknown rope type; pintpot has default, linear, dynamic, llama3 and yarn");
  }
  return {rope, std::max(context, static_cast<size_t>(std::min(original * factor, double{INT32_MAX})))};
}

}  // namespace pintpot
