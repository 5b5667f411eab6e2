#include "media/codecs.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "os/kept_modes.h"
#include "os/signals.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

/// Binary PPM, which costs ffmpeg nothing to write.
class PpmDecoder final : public ImageDecoder {
 public:
  explicit PpmDecoder(InputStream& input) : input_(input) {
    input.skip(2);
    header_.width = read_number();
    header_.height = read_number();
    if (const size_t white = read_number(); white != 255) {
      throw InputError("a PPM's largest value must be 255, not {}: give ffmpeg -pix_fmt rgb24", white);
    }
  }

 private:
  char read_character() {
    uint8_t c = 0;
    if (!read_exactly(input_, &c, 1)) throw InputError("damaged PPM: it is cut short");
    return static_cast<char>(c);
  }

  /// Also consumes the one space that follows.
  size_t read_number() {
    const auto is_space = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
    char c = read_character();
    for (bool in_comment = false; (in_comment = c == '#' || (in_comment && c != '\n')) || is_space(c);) {
      c = read_character();
    }
    size_t number = 0;
    for (; c >= '0' && c <= '9' && number < UINT32_MAX; c = read_character()) number = 10 * number + (c - '0');
    if (!is_space(c)) throw InputError("damaged PPM: its header is not three numbers");
    return number;
  }

  void read_pixels(Picture& picture) override {
    if (!read_exactly(input_, picture.line(0), header_.height * header_.width * 3)) {
      throw InputError("damaged PPM: it is cut short");
    }
  }

  InputStream& input_;
};

}  // namespace

Picture ImageDecoder::decode() {
  Picture picture(header_.height, header_.width);
  read_pixels(picture);
  picture.turn(header_.orientation);
  return picture;
}

std::unique_ptr<ImageDecoder> open_image(InputStream& input) {
  const std::string_view start = input.peek(4);
  std::unique_ptr<ImageDecoder> decoder;
  if (start.starts_with("\xFF\xD8"))
    decoder = open_jpeg(input);
  else if (start.starts_with("\x89PNG"))
    decoder = open_png(input);
  else if (start.starts_with("P6"))
    decoder = std::make_unique<PpmDecoder>(input);
  else
    throw InputError("this is no JPEG, PNG or PPM image");
  check_image_size(decoder->header().height, decoder->header().width);
  return decoder;
}

bool read_exactly(InputStream& input, uint8_t* to, size_t bytes) {
  while (bytes > 0) {
    const std::string_view some = input.peek().substr(0, bytes);
    if (some.empty()) return false;
    to = std::copy(some.begin(), some.end(), to);
    input.skip(some.size());
    bytes -= some.size();
  }
  return true;
}

int exif_orientation(std::string_view tiff) {
  constexpr uint64_t kOrientationTag = 0x112;
  constexpr uint64_t kLongType = 4;
  constexpr uint64_t kEntryBytes = 12;
  const bool is_big_endian = tiff.starts_with("MM");
  const auto number = [&](uint64_t offset, size_t bytes) {
    uint64_t value = 0;
    for (size_t i = 0; i < bytes && offset + bytes <= tiff.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(tiff[offset + (is_big_endian ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0; i < number(directory, 2); ++i) {
    const uint64_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const uint64_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

bool is_drawing(const Path& path) {
  // The mark follows the first header of either format.
  constexpr size_t kHeaderBytes = 128;
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return false;
  return InputStream(path).peek(kHeaderBytes).substr(0, kHeaderBytes).find(kDrawingMark) != std::string_view::npos;
}

void save_image(const RgbArray& image, bool as_jpeg, const Path& path) {
  const TidyExit tidy;
  const Path partial = path.parent_path() / ("." + path.filename().string() + ".partial");
  std::FILE* file = std::fopen(partial.c_str(), "wb");
  KeptModes modes;
  modes.add(path.parent_path(), {path.filename()});
  modes.give(partial, path);
  const bool is_written = file != nullptr && (as_jpeg ? write_jpeg : write_png)(image, file);
  if (file != nullptr && std::fclose(file) == 0 && is_written && std::rename(partial.c_str(), path.c_str()) == 0)
    return;
  const std::string cause = std::strerror(errno);
  std::remove(partial.c_str());
  throw Error("cannot write {}: {}", path.string(), cause);
}

}  // namespace pintpot
