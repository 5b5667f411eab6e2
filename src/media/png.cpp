#include <png.h>

#include <vector>

#include "media/codecs.h"
#include "media/escape.h"
#include "os/shared_library.h"

namespace pintpot {
namespace {

/// The default takes several times as long, for files about a tenth smaller.
constexpr int kCompressionLevel = 2;

struct Png {
  SharedLibrary library{"pp_png16.so.16"};
  PINTPOT_IMPORT(library, png_get_error_ptr);
  PINTPOT_IMPORT(library, png_get_io_ptr);
  PINTPOT_IMPORT(library, png_create_info_struct);
  PINTPOT_IMPORT(library, png_create_read_struct);
  PINTPOT_IMPORT(library, png_destroy_read_struct);
  PINTPOT_IMPORT(library, png_set_read_fn);
  PINTPOT_IMPORT(library, png_set_user_limits);
  PINTPOT_IMPORT(library, png_set_chunk_malloc_max);
  PINTPOT_IMPORT(library, png_set_keep_unknown_chunks);
  PINTPOT_IMPORT(library, png_read_info);
  PINTPOT_IMPORT(library, png_get_image_height);
  PINTPOT_IMPORT(library, png_get_image_width);
  PINTPOT_IMPORT(library, png_get_eXIf_1);
  PINTPOT_IMPORT(library, png_set_expand);
  PINTPOT_IMPORT(library, png_set_strip_16);
  PINTPOT_IMPORT(library, png_set_strip_alpha);
  PINTPOT_IMPORT(library, png_set_gray_to_rgb);
  PINTPOT_IMPORT(library, png_set_interlace_handling);
  PINTPOT_IMPORT(library, png_read_update_info);
  PINTPOT_IMPORT(library, png_read_row);
  PINTPOT_IMPORT(library, png_read_end);
  PINTPOT_IMPORT(library, png_create_write_struct);
  PINTPOT_IMPORT(library, png_destroy_write_struct);
  PINTPOT_IMPORT(library, png_init_io);
  PINTPOT_IMPORT(library, png_set_compression_level);
  PINTPOT_IMPORT(library, png_set_IHDR);
  PINTPOT_IMPORT(library, png_write_info);
  PINTPOT_IMPORT(library, png_write_chunk);
  PINTPOT_IMPORT(library, png_write_row);
  PINTPOT_IMPORT(library, png_write_end);
};

const Png& png() {
  static const Png functions;
  return functions;
}

Escape& escape_of(png_structp state) { return *static_cast<Escape*>(png().png_get_error_ptr(state)); }
void fail(png_structp state, const char* message) { escape_of(state).leave(message); }
void ignore(png_structp /*state*/, const char* /*message*/) {}

struct Reader {
  Reader() = default;
  Reader(const Reader&) = delete;
  ~Reader() { png().png_destroy_read_struct(&state, &info, nullptr); }

  Escape escape;
  png_structp state = png().png_create_read_struct(PNG_LIBPNG_VER_STRING, &escape, fail, ignore);
  png_infop info = png().png_create_info_struct(state);
};

class PngDecoder final : public ImageDecoder, Reader {
 public:
  explicit PngDecoder(InputStream& input) {
    if (info == nullptr) throw Error("libpng could not be set up");
    escape.read("PNG", [&] {
      png().png_set_read_fn(state, &input, [](png_structp reading, png_bytep to, size_t bytes) {
        escape_of(reading).require_input(
            [&] { return read_exactly(*static_cast<InputStream*>(png().png_get_io_ptr(reading)), to, bytes); });
      });
      // Lift libpng's size limit, since ours has the clearer message.
      png().png_set_user_limits(state, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      // Text and profiles could take any amount of memory.
      png().png_set_chunk_malloc_max(state, 256 * kKiB);
      png().png_set_keep_unknown_chunks(state, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png().png_set_keep_unknown_chunks(state, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"),
                                        1);
      png().png_read_info(state, info);
    });
    header_.height = png().png_get_image_height(state, info);
    header_.width = png().png_get_image_width(state, info);
    header_.working_bytes = 32 * header_.width;
    read_orientation();
  }

 private:
  void read_orientation() {
    png_uint_32 bytes = 0;
    png_bytep exif = nullptr;
    if (png().png_get_eXIf_1(state, info, &bytes, &exif) == 0) return;
    header_.orientation = exif_orientation({reinterpret_cast<const char*>(exif), bytes});
  }

  void read_pixels(Picture& picture) override {
    escape.read("PNG", [&] {
      png().png_set_expand(state);
      png().png_set_strip_16(state);
      png().png_set_strip_alpha(state);
      png().png_set_gray_to_rgb(state);
      const int passes = png().png_set_interlace_handling(state);
      png().png_read_update_info(state, info);
      for (int pass = 0; pass < passes; ++pass) {
        for (size_t y = 0; y < header_.height; ++y) png().png_read_row(state, picture.line(y), nullptr);
      }
      png().png_read_end(state, info);
    });
    read_orientation();  // The EXIF chunk may come after the pixels.
  }
};

}  // namespace

std::unique_ptr<ImageDecoder> open_png(InputStream& input) { return std::make_unique<PngDecoder>(input); }

bool write_png(const RgbArray& image, std::FILE* file) {
  std::vector<uint8_t> line(3 * image.width);
  const std::string comment = std::string("Comment") + '\0' + std::string(kDrawingMark);
  Escape escape;
  png_structp state = png().png_create_write_struct(PNG_LIBPNG_VER_STRING, &escape, fail, ignore);
  png_infop info = png().png_create_info_struct(state);
  const auto write = [&] {
    png().png_init_io(state, file);
    png().png_set_compression_level(state, kCompressionLevel);
    png().png_set_IHDR(state, info, image.width, image.height, 8, PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
                       PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png().png_write_info(state, info);
    png().png_write_chunk(state, reinterpret_cast<png_const_bytep>("tEXt"),
                          reinterpret_cast<png_const_bytep>(comment.data()), comment.size());
    for (size_t y = 0; y < image.height; ++y) {
      copy_line(image, y, line.data());
      png().png_write_row(state, line.data());
    }
    png().png_write_end(state, nullptr);
  };
  const bool is_written = info != nullptr && escape.attempt(write);
  png().png_destroy_write_struct(&state, &info);
  return is_written;
}

}  // namespace pintpot
