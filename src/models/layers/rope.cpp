#include "models/layers/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "checkpoint/rope_settings.h"
#include "models/settings.h"
#include "ops/rope.h"

// Frequencies are rounded to f32 at the same steps as in transformers, because the position multiplies any difference.
namespace pintpot {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// Blends a frequency with itself divided by `factor`. `weight` is clamped to [0, 1], and 1 divides it fully.
float interpolate(float frequency, double factor, double weight) {
  const auto t = static_cast<float>(std::clamp(weight, 0.0, 1.0));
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

struct ScaledRope {
  op::Sinusoids angles;
  /// The context by default, and the longest one that the scaling covers.
  size_t context;
  size_t longest_context;
};

/// Reads the settings as either transformers 4 or 5 spells them.
ScaledRope read_rope(const Config& config, const RopeOptions& options, size_t head_dim, size_t context) {
  const Config scaling = find_rope_settings(config, options);
  const std::string type = rope_type_of(scaling);
  refuse_if_set(scaling, {"alpha", "short_mscale", "long_mscale"});
  const double theta = scaling.positive("rope_theta", config.positive(options.theta_key, 10000));

  constexpr const char* kPartial = "partial_rotary_factor";
  const Config& place = scaling.has(kPartial) ? scaling : config;
  const double fraction = place.positive(kPartial, 1);
  if (fraction > 1) throw place.error(kPartial, "should be at most 1");
  const auto width = static_cast<size_t>(head_dim * fraction);
  if (type == "proportional") {
    // The frequencies are those of the whole head, but the lowest ones are set to zero.
    op::Sinusoids rope = plain_rope(theta, head_dim);
    for (float& frequency : rope.frequencies) frequency = interpolate(frequency, scaling.positive("factor", 1), 1);
    std::fill(rope.frequencies.begin() + width / 2, rope.frequencies.end(), 0.0F);
    return {rope, context, context};
  }
  if (fraction != 1 && !options.may_be_partial) throw place.error(kPartial, "is not supported in this family");
  if (width == 0 || width % 2 != 0) throw place.error(kPartial, "must leave an even number of a head's elements");
  op::Sinusoids rope = plain_rope(theta, width);

  // Dynamic scaling changes nothing within the model's own positions, and we stay within them. Text has the same
  // position on each axis of M-RoPE.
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
    // Phi-3's first configs call LongRoPE su or yarn.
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

}  // namespace

Config find_rope_settings(const Config& config, const RopeOptions& options) {
  if (options.is_scaled && config.is_set("rope_scaling")) return config.get<Config>("rope_scaling");
  Config parameters = config.get("rope_parameters", Config());
  if (!options.layer_type.empty()) return parameters.get(options.layer_type, Config());
  for (const char* layer_type : {"full_attention", "sliding_attention"}) {
    if (parameters.has(layer_type))
      throw parameters.error(layer_type, "is not supported: all layers must share one RoPE");
  }
  return parameters;
}

op::Sinusoids plain_rope(double theta, size_t width) {
  op::Sinusoids rope;
  for (size_t i = 0; i < width / 2; ++i) rope.frequencies.push_back(frequency_of(theta, i, width));
  return rope;
}

Value Rope::rotate_queries(Value queries) {
  make_angles();
  return rotate(queries, *query_angles_, {head_dim_, options_.adjacent_pairs});
}

Value Rope::rotate_keys(Value keys) {
  make_angles();
  return rotate(keys, *key_angles_, {head_dim_, options_.adjacent_pairs});
}

void Rope::make_angles() {
  if (key_angles_) return;
  ScaledRope rope = read_rope(decoder_.config, options_, head_dim_, decoder_.config.count("max_position_embeddings"));
  key_angles_ = sinusoids(decoder_.model, rope.angles);
  rope.angles.growth = options_.query_growth;
  query_angles_ = options_.query_growth.rate == 0 ? *key_angles_ : sinusoids(decoder_.model, rope.angles);
  decoder_.limit_context(rope.context, rope.longest_context);
}

}  // namespace pintpot
