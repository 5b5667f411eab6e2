#pragma once

#include <cstdio>
#include <memory>
#include <string_view>

#include "media/picture.h"
#include "os/input_stream.h"

// Image files. A format's library is loaded when the first such image is met.
namespace pintpot {

/// The code and data of those libraries, and what they take for any image.
constexpr uint64_t kCodecBytes = 3 * kMiB;

struct ImageHeader {
  /// As it is stored.
  size_t height = 0;
  size_t width = 0;
  int orientation = 1;
  bool is_jpeg = false;
  /// The memory that decoding takes besides the picture.
  uint64_t working_bytes = 0;
};

/// One image of a stream. It reads no byte beyond that image, and throws InputError if it is damaged.
class ImageDecoder {
 public:
  virtual ~ImageDecoder() = default;

  const ImageHeader& header() const { return header_; }
  /// Returns the upright picture, with any alpha dropped. Call it once.
  Picture decode();

 protected:
  virtual void read_pixels(Picture& picture) = 0;

  ImageHeader header_;
};

/// Reads a header, of whichever format the first bytes announce, and checks the size.
std::unique_ptr<ImageDecoder> open_image(InputStream& input);
std::unique_ptr<ImageDecoder> open_jpeg(InputStream& input);
std::unique_ptr<ImageDecoder> open_png(InputStream& input);

/// False if the input ends first.
bool read_exactly(InputStream& input, uint8_t* to, size_t bytes);

/// The orientation in EXIF data that starts with its TIFF header, or 1 if it has no valid one.
int exif_orientation(std::string_view tiff);

/// A comment in each image that is saved, which tells it from a user's own.
constexpr std::string_view kDrawingMark = "Drawn by pintpot";
/// Whether the file is one that save_image() wrote.
bool is_drawing(const Path& path);

/// The memory that writing takes besides the picture.
constexpr uint64_t encoding_bytes(size_t width) { return 512 * kKiB + 96 * width; }
/// The file appears whole or not at all. Throws Error.
void save_image(const RgbArray& image, bool as_jpeg, const Path& path);
bool write_jpeg(const RgbArray& image, std::FILE* file);
bool write_png(const RgbArray& image, std::FILE* file);

}  // namespace pintpot
