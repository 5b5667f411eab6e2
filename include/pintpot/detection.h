#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace pintpot {

/// A view of 8-bit red, green and blue values. Strides are in bytes and may be negative, as numpy's are, so it can
/// also show a crop, RGBA, BGR or planes without a copy.
struct RgbArray {
  /// The red channel of the top left pixel.
  const uint8_t* data;
  size_t height;
  size_t width;
  ptrdiff_t row_stride;
  ptrdiff_t column_stride = 3;
  ptrdiff_t channel_stride = 1;
};

/// A JPEG, PNG or PPM file, a folder of them, or "-" for images that follow one another on stdin; or else an array.
using ImageInput = std::variant<std::string, RgbArray>;

struct DetectedObject {
  /// In pixels, after any EXIF rotation. A box may extend a little beyond the image.
  struct Box {
    int64_t xmin, ymin, xmax, ymax;
  };

  std::string label;
  float score;
  Box box;
};

/// What was found in one image.
struct Detection {
  /// The image's path, or a label such as "frame 3" or "array 1".
  std::string image;
  size_t height;
  size_t width;
  std::vector<DetectedObject> objects;
};

using DetectionListener = std::function<void(const Detection&)>;

}  // namespace pintpot
