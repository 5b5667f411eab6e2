#include "media/resize.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

namespace pintpot {
namespace {

/// How each new pixel along one axis is mixed from the old ones.
class Mixing {
 public:
  struct Mix {
    size_t first;
    std::span<const int16_t> weights;
  };

  Mixing(size_t before, size_t after) {
    const double scale = static_cast<double>(before) / after;
    const double reach = std::max(scale, 1.0);
    std::vector<double> shares;
    shares.reserve(most_taps(before, after));
    for (size_t i = 0; i < after; ++i) {
      const double center = scale * (i + 0.5);
      firsts_.push_back(std::lround(std::max(center - reach, 0.0)));
      double total = 0;
      const size_t end = std::min<size_t>(std::lround(center + reach), before);
      for (size_t j = firsts_.back(); j < end; ++j) {
        total += shares.emplace_back(std::max(0.0, 1 - std::abs((j - center + 0.5) * (1 / reach))));
      }
      for (double& share : std::span(shares).subspan(starts_.back())) share /= total;
      starts_.push_back(shares.size());
    }
    const double largest = std::ranges::max(shares);
    while (bits_ < 22 && std::lround(std::ldexp(largest, bits_ + 1)) <= INT16_MAX) ++bits_;
    weights_.reserve(shares.size());
    for (const double share : shares) weights_.push_back(static_cast<int16_t>(std::lround(std::ldexp(share, bits_))));
  }

  static size_t most_taps(size_t before, size_t after) { return 2 * std::max(before, after) + after; }

  Mix operator[](size_t i) const { return {firsts_[i], {&weights_[starts_[i]], starts_[i + 1] - starts_[i]}}; }
  int bits() const { return bits_; }

 private:
  std::vector<size_t> firsts_;
  std::vector<size_t> starts_ = {0};
  std::vector<int16_t> weights_;
  int bits_ = 0;
};

uint8_t rounded(int32_t sum, int bits) { return std::min((sum + (1 << (bits - 1))) >> bits, 255); }

void mix_across(RgbArray image, size_t y, const Mixing& mixing, size_t width, uint8_t* to) {
  const int bits = mixing.bits();
  for (size_t x = 0; x < width; ++x) {
    const auto [first, weights] = mixing[x];
    const uint8_t* from = pixel_at(image, y, first);
    int32_t red = 0, green = 0, blue = 0;
    for (const int32_t weight : weights) {
      red += weight * from[0];
      green += weight * from[image.channel_stride];
      blue += weight * from[2 * image.channel_stride];
      from += image.column_stride;
    }
    for (const int32_t sum : {red, green, blue}) *to++ = rounded(sum, bits);
  }
}

}  // namespace

Picture resized(const RgbArray& image, size_t height, size_t width) {
  if (image.height == height && image.width == width) return Picture(image);
  const Mixing across(image.width, width);
  const Mixing down(image.height, height);
  // Only the lines that the next new one needs are kept.
  const size_t kept = 2 * ceil_div(image.height, height) + 1;
  Picture lines(kept, width);
  Picture result(height, width);
  const size_t values = 3 * width;
  const int bits = down.bits();
  std::vector<int32_t> room(values);
  int32_t* const sums = room.data();
  for (size_t y = 0, next = 0; y < height; ++y) {
    const auto [first, weights] = down[y];
    for (; next < first + weights.size(); ++next) mix_across(image, next, across, width, lines.line(next % kept));
    std::ranges::fill(room, 0);
    for (size_t tap = 0; tap < weights.size(); ++tap) {
      const uint8_t* from = lines.line((first + tap) % kept);
      const int16_t weight = weights[tap];
      for (size_t i = 0; i < values; ++i) sums[i] += weight * from[i];
    }
    uint8_t* to = result.line(y);
    for (size_t i = 0; i < values; ++i) to[i] = rounded(sums[i], bits);
  }
  return result;
}

uint64_t resizing_bytes(size_t old_height, size_t old_width, size_t height, size_t width) {
  const uint64_t taps = Mixing::most_taps(old_height, height) + Mixing::most_taps(old_width, width);
  return Picture::bytes_for(2 * ceil_div(old_height, height) + 1, width) + 10 * taps + 64 * (height + width);
}

}  // namespace pintpot
