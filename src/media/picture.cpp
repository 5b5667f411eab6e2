#include "media/picture.h"

#include <utility>

#include "pintpot/error.h"

namespace pintpot {

void check_image_size(uint64_t height, uint64_t width) {
  if (height == 0 || width == 0) throw InputError("the image has no pixels");
  if (height > kLongestImageSide || width > kLongestImageSide || height * width > kMostImagePixels) {
    throw InputError("{} x {} is beyond the limit of {} pixels, and of {} on a side", width, height, kMostImagePixels,
                     kLongestImageSide);
  }
}

void copy_line(const RgbArray& image, size_t y, uint8_t* to) {
  const RgbArray from = image;
  for (size_t x = 0; x < from.width; ++x) {
    for (ptrdiff_t c = 0; c < 3; ++c) *to++ = pixel_at(from, y, x)[c * from.channel_stride];
  }
}

Picture::Picture(size_t height, size_t width)
    : memory_(bytes_for(height, width)),
      line_bytes_(3 * width),
      view_{line(0), height, width, static_cast<ptrdiff_t>(line_bytes_)} {}

Picture::Picture(const RgbArray& original) : Picture(original.height, original.width) {
  for (size_t y = 0; y < original.height; ++y) copy_line(original, y, line(y));
}

void Picture::turn(int orientation) {
  if (is_sideways(orientation)) {
    std::swap(view_.height, view_.width);
    std::swap(view_.row_stride, view_.column_stride);
  }
  // Within each group of four, the orientations are: unchanged, mirrored, both flips, and upside down.
  const int flips = (orientation - 1) % 4;
  if (flips == 1 || flips == 2) {
    view_.data = pixel_at(view_, 0, view_.width - 1);
    view_.column_stride = -view_.column_stride;
  }
  if (flips >= 2) {
    view_.data = pixel_at(view_, view_.height - 1, 0);
    view_.row_stride = -view_.row_stride;
  }
}

}  // namespace pintpot
