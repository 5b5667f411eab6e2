#include "media/draw.h"

#include <algorithm>
#include <array>
#include <format>
#include <vector>

#include "util/strings.h"

namespace pintpot {
namespace {

using Box = DetectedObject::Box;
using Colour = std::array<uint8_t, 3>;

constexpr Colour kInk{0, 0, 0};
/// All these colours are light enough for black text.
constexpr auto kColours = std::to_array<Colour>({{255, 214, 10},
                                                 {80, 220, 100},
                                                 {90, 200, 250},
                                                 {255, 130, 170},
                                                 {255, 159, 60},
                                                 {200, 160, 255},
                                                 {100, 240, 220},
                                                 {200, 240, 80},
                                                 {255, 120, 110},
                                                 {150, 175, 255},
                                                 {235, 235, 235}});

constexpr int64_t kGlyphWidth = 5;
constexpr int64_t kGlyphHeight = 7;
constexpr std::string_view kCharacters = "?abcdefghijklmnopqrstuvwxyz0123456789 %-_./";
/// A font of capitals. Each base-32 digit is one line of five dots.
constexpr auto kGlyphs = std::to_array<std::string_view>(
    {"eh12404", "ehhvhhh", "uhhuhhu", "ehggghe", "uhhhhhu", "vgguggv", "vgguggg", "ehgnhhf", "hhhvhhh",
     "e44444e", "72222ic", "hikokih", "ggggggv", "hrllhhh", "hhpljhh", "ehhhhhe", "uhhuggg", "ehhhlid",
     "uhhukih", "fgge11u", "v444444", "hhhhhhe", "hhhhha4", "hhhllrh", "hha4ahh", "hha4444", "v1248gv",
     "ehjlphe", "4c4444e", "eh1248v", "u11e11u", "26aiv22", "vgu11he", "68guhhe", "v124888", "ehhehhe",
     "ehhf12c", "0000000", "op248j3", "000v000", "000000v", "00000cc", "11248gg"});
static_assert(kGlyphs.size() == kCharacters.size());

/// Fills a box, excluding xmax and ymax.
void fill(Picture& picture, const Box& box, Colour colour) {
  const auto height = static_cast<int64_t>(picture.view().height);
  const auto width = static_cast<int64_t>(picture.view().width);
  for (int64_t y = std::max<int64_t>(box.ymin, 0); y < std::min(box.ymax, height); ++y) {
    for (int64_t x = std::max<int64_t>(box.xmin, 0); x < std::min(box.xmax, width); ++x) {
      std::ranges::copy(colour, picture.pixel(y, x));
    }
  }
}

void write(Picture& picture, std::string_view text, int64_t left, int64_t top, int64_t dot) {
  for (const char character : text) {
    const size_t index = kCharacters.find(character);
    for (int64_t y = 0; y < kGlyphHeight; ++y) {
      const char digit = kGlyphs[index == std::string_view::npos ? 0 : index][y];
      const int dots = digit <= '9' ? digit - '0' : digit - 'a' + 10;
      for (int64_t x = 0; x < kGlyphWidth; ++x) {
        if ((dots >> (kGlyphWidth - 1 - x) & 1) == 0) continue;
        fill(picture, {left + x * dot, top + y * dot, left + (x + 1) * dot, top + (y + 1) * dot}, kInk);
      }
    }
    left += (kGlyphWidth + 1) * dot;
  }
}

/// A label has the same colour in every frame.
Colour colour_of(std::string_view label) {
  size_t hash = 0;
  for (const char character : label) hash = 31 * hash + static_cast<uint8_t>(character);
  return kColours[hash % kColours.size()];
}

}  // namespace

void draw_objects(Picture& picture, std::span<const DetectedObject> objects) {
  const auto height = static_cast<int64_t>(picture.view().height);
  const auto width = static_cast<int64_t>(picture.view().width);
  const int64_t dot = 1 + std::max(height, width) / 500;
  // The highest scores are drawn on top.
  std::vector<DetectedObject> sorted(objects.begin(), objects.end());
  std::ranges::stable_sort(sorted, {}, &DetectedObject::score);
  for (auto& [label, score, box] : sorted) {
    box = {std::max<int64_t>(box.xmin, 0), std::max<int64_t>(box.ymin, 0), std::min(box.xmax, width),
           std::min(box.ymax, height)};
    const auto [left, top, right, bottom] = box;
    for (const Box& side : {Box{left, top, right, top + dot}, Box{left, bottom - dot, right, bottom},
                            Box{left, top, left + dot, bottom}, Box{right - dot, top, right, bottom}}) {
      fill(picture, side, colour_of(label));
    }
  }
  for (const auto& [label, score, box] : sorted) {
    const std::string text = std::format("{} {:.0f}%", ascii_lower(label), 100 * score);
    const int64_t tag_width = (std::ssize(text) * (kGlyphWidth + 1) + 1) * dot;
    const int64_t tag_height = (kGlyphHeight + 2) * dot;
    const int64_t left = std::max<int64_t>(std::min(box.xmin, width - tag_width), 0);
    const int64_t top = box.ymin >= tag_height ? box.ymin - tag_height : box.ymin;
    fill(picture, {left, top, left + tag_width, top + tag_height}, colour_of(label));
    write(picture, text, left + dot, top + dot, dot);
  }
}

}  // namespace pintpot
