#include "jobs/detect/preprocessor.h"

#include <algorithm>
#include <cmath>

#include "media/picture.h"
#include "util/json.h"

namespace pintpot {
namespace {

constexpr int64_t kBilinear = 2;

std::array<float, 3> per_channel(const Config& config, const char* key, std::array<float, 3> values) {
  if (!config.has(key) || config.json()[key].is_null()) return values;
  const Json& given = config.json()[key];
  for (size_t c = 0; c < 3; ++c) {
    const Json& value = given.is_array() && given.size() == 3 ? given[c] : given;
    if (!value.is_number()) throw config.error(key, "must be a number, or three");
    values[c] = value.get<float>();
  }
  return values;
}

}  // namespace

Preprocessor::Preprocessor(const Config& config) {
  if (config.is_set("pad_size") && config.get("do_pad", true)) throw config.error("pad_size", "is not supported");
  if (config.get("resample", kBilinear) != kBilinear) throw config.error("resample", "is not supported; 2 is");
  read_size(config);
  if (std::max(first_, second_) > kLongestImageSide) throw config.error("size", "is beyond the limit for an image");

  const auto white =
      static_cast<float>(config.get("do_rescale", true) ? 1 / config.positive("rescale_factor", 1 / 255.0) : 1);
  const bool normalizes = config.get("do_normalize", true);
  const auto means = per_channel(config, "image_mean", {0.485F, 0.456F, 0.406F});
  const auto deviations = per_channel(config, "image_std", {0.229F, 0.224F, 0.225F});
  for (size_t c = 0; c < 3; ++c) {
    if (normalizes && deviations[c] == 0) throw config.error("image_std", "must not be 0");
    for (size_t byte = 0; byte < levels_[c].size(); ++byte) {
      levels_[c][byte] = normalizes ? (byte - means[c] * white) / (deviations[c] * white) : byte / white;
    }
  }
}

void Preprocessor::read_size(const Config& config) {
  if (!config.get("do_resize", true)) {
    rule_ = Rule::kNone;
    return;
  }
  if (!config.is_set("size")) return;
  if (!config.json()["size"].is_object()) {
    first_ = config.count("size");
    second_ = config.count("max_size", second_);
    return;
  }
  const auto size = config.get<Config>("size");
  const auto takes = [&](Rule rule, const char* first, const char* second) {
    if (!size.is_set(first) || !size.is_set(second)) return false;
    rule_ = rule;
    first_ = size.count(first);
    second_ = size.count(second);
    return true;
  };
  if (!takes(Rule::kEdges, "shortest_edge", "longest_edge") && !takes(Rule::kWithin, "max_height", "max_width") &&
      !takes(Rule::kExact, "height", "width")) {
    throw config.error("size", "needs shortest_edge and longest_edge, max_height and max_width, or height and width");
  }
}

// Each rounding is transformers', since one pixel more or less moves every box.
Grid Preprocessor::size_for(Grid image) const {
  const auto whole = [](double pixels) { return std::max<size_t>(static_cast<size_t>(pixels), 1); };
  if (rule_ == Rule::kNone) return image;
  if (rule_ == Rule::kExact) return {first_, second_};
  if (rule_ == Rule::kWithin) {
    const double scale = std::min(1.0 * first_ / image.height, 1.0 * second_ / image.width);
    return {whole(image.height * scale), whole(image.width * scale)};
  }
  const double shorter = std::min(image.height, image.width);
  const double longer = std::max(image.height, image.width);
  const double exact = longer / shorter * first_ > second_ ? second_ * shorter / longer : first_;
  if (std::nearbyint(exact) == shorter) return image;
  const size_t new_shorter = whole(std::nearbyint(exact));
  const size_t new_longer = whole(exact * longer / shorter);
  return image.width < image.height ? Grid{new_longer, new_shorter} : Grid{new_shorter, new_longer};
}

}  // namespace pintpot
