#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "checkpoint/rope_settings.h"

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
  if (scaling.get("extrapolation_factor", 1.0) != 1) throw scaling.error("extrapolation_factor", "is not supported");
  rope.scale = yarn_scale(scaling, factor);
}

float frequency_of(double theta, size_t pair, size_t width, float slowing = 1) {
  return 1 / (slowing * std::pow(static_cast<float>(theta), static_cast<float>(2 * pair) / static_cast<float>(width)));
}

void scale_as_longrope(const Config& scaling, size_t context, size_t original, double theta, op::Sinusoids& rope) {
  const size_t pairs = rope.frequencies.size();
  const auto slowed_by = [&](const char* key) {
    const auto factors = scaling.get<std::vector<double>>(key);
    if (factors.size() != pairs || std::ranges::min(factors) <= 0) {
      throw scaling.error(key, std::format("should be {} numbers above 0", pairs));
    }
    std::vector<float> frequencies(pairs);
    for (size_t i = 0; i < pairs; ++i) frequencies[i] = frequency_of(theta, i, 2 * pairs, factors[i]);
    return frequencies;
  };
  rope.frequencies = slowed_by("short_factor");
  rope.long_frequencies = slowed_by("long_factor");
  rope.short_context = original;
  rope.scale = longrope_scale(scaling, context, original);
}

}  // namespace

Config find_rope_settings(const Config& config, const RopeKeys& keys) {
  if (keys.is_scaled && config.is_set("rope_scaling")) return config.get<Config>("rope_scaling");
  Config parameters = config.get("rope_parameters", Config());
  if (!keys.layer_type.empty()) return parameters.get(keys.layer_type, Config());
  for (const char* layer_type : {"full_attention", "sliding_attention"}) {
    if (parameters.has(layer_type))
      throw parameters.error(layer_type, "is not supported: all layers must share one rope");
  }
  return parameters;
}

op::Sinusoids plain_rope(double theta, size_t width) {
  op::Sinusoids rope;
  for (size_t i = 0; i < width / 2; ++i) rope.frequencies.push_back(frequency_of(theta, i, width));
  return rope;
}

Rope read_rope(const Config& config, const RopeKeys& keys, size_t head_dim, size_t context) {
  const Config scaling = find_rope_settings(config, keys);
  const std::string type = rope_type_of(scaling);
  for (const char* key : {"alpha", "short_mscale", "long_mscale"}) {
    if (scaling.is_set(key)) throw scaling.error(key, "is not supported");
  }
  const double theta = scaling.positive("rope_theta", config.positive(keys.theta, 10000));

  constexpr const char* kPartial = "partial_rotary_factor";
  const Config& place = scaling.has(kPartial) ? scaling : config;
  const double share = place.positive(kPartial, 1);
  if (share > 1) throw place.error(kPartial, "should be at most 1");
  const auto width = static_cast<size_t>(head_dim * share);
  if (type == "proportional") {
    // The pairs are those of the whole head, and the slowest stand still.
    op::Sinusoids rope = plain_rope(theta, head_dim);
    for (float& frequency : rope.frequencies) frequency = interpolate(frequency, scaling.positive("factor", 1), 1);
    std::fill(rope.frequencies.begin() + width / 2, rope.frequencies.end(), 0.0F);
    return {rope, context, context};
  }
  if (share != 1 && !keys.may_be_partial) throw place.error(kPartial, "is not supported in this family");
  if (width == 0 || width % 2 != 0) throw place.error(kPartial, "must leave an even number of a head's elements");
  op::Sinusoids rope = plain_rope(theta, width);

  // Dynamic scaling changes nothing within the model's own positions, and we stay within them. Text has the same
  // position on each of a multimodal rope's axes.
  if (type == "default" || type == "dynamic" || type == "mrope") return {rope, context, context};

  constexpr const char* kOriginal = "original_max_position_embeddings";
  const auto original = static_cast<double>(config.count(kOriginal, scaling.count(kOriginal, context)));
  double factor = 0;
  if (type == "linear") {
    factor = scaling.positive("factor");
    for (float& frequency : rope.frequencies) frequency = interpolate(frequency, factor, 1);
  } else if (type == "llama3") {
    factor = scaling.positive("factor");
    scale_as_llama3(scaling, factor, original, rope);
  } else if (type == "longrope" || type == "su" || (type == "yarn" && scaling.has("short_factor"))) {
    // Phi-3's first configs have the other names.
    scale_as_longrope(scaling, context, original, theta, rope);
    return {rope, std::min(context, rope.short_context), context};
  } else if (type == "yarn") {
    factor = scaling.positive("factor", context / original);
    scale_as_yarn(scaling, factor, original, theta, rope);
  } else {
    throw scaling.error(
        scaling.has("rope_type") ? "rope_type" : "type",
        "is an unknown rope type; pintpot has default, linear, dynamic, llama3, yarn, longrope and proportional");
  }
  return {rope, context, std::max(context, static_cast<size_t>(std::min(original * factor, double{INT32_MAX})))};
}

}  // namespace pintpot
