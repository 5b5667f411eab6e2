#pragma once

#include <cstdint>

#include "os/memory.h"
#include "pintpot/detection.h"

namespace pintpot {

constexpr uint64_t kMostImagePixels = uint64_t{1} << 27;
constexpr uint64_t kLongestImageSide = 65500;

/// Throws InputError for an image with no pixels, or beyond the limits.
void check_image_size(uint64_t height, uint64_t width);

inline const uint8_t* pixel_at(const RgbArray& image, size_t y, size_t x) {
  return image.data + static_cast<ptrdiff_t>(y) * image.row_stride + static_cast<ptrdiff_t>(x) * image.column_stride;
}

/// Writes a line's red, green and blue side by side.
void copy_line(const RgbArray& image, size_t y, uint8_t* to);

/// Owns RGB pixels, and views them in some orientation.
class Picture {
 public:
  Picture(size_t height, size_t width);
  explicit Picture(const RgbArray& original);

  static uint64_t bytes_for(size_t height, size_t width) { return round_up<uint64_t>(height * width * 3, 4096); }

  /// A line in storage order, whatever the orientation.
  uint8_t* line(size_t y) { return reinterpret_cast<uint8_t*>(memory_.data()) + y * line_bytes_; }
  /// Applies an EXIF orientation, from 1 to 8. No pixel moves.
  void turn(int orientation);
  const RgbArray& view() const { return view_; }
  uint8_t* pixel(size_t y, size_t x) { return line(0) + (pixel_at(view_, y, x) - line(0)); }

 private:
  Mapping memory_;
  size_t line_bytes_;
  RgbArray view_;
};

/// Whether an EXIF orientation exchanges height and width.
constexpr bool is_sideways(int orientation) { return orientation >= 5; }

}  // namespace pintpot
