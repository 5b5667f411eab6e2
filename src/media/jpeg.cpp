// clang-format off: jpeglib.h needs FILE, and jerror.h needs jpeglib.h.
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

#include "media/codecs.h"
#include "media/escape.h"
#include "os/shared_library.h"

namespace pintpot {
namespace {

/// Each scan of a progressive file is a pass over the whole image. Real ones have about ten.
constexpr int kMostScans = 200;
constexpr int kQuality = 92;

struct Jpeg {
  SharedLibrary library{"pp_jpeg.so.8"};
  PINTPOT_IMPORT(library, jpeg_std_error);
  PINTPOT_IMPORT(library, jpeg_destroy);
  PINTPOT_IMPORT(library, jpeg_CreateDecompress);
  PINTPOT_IMPORT(library, jpeg_set_marker_processor);
  PINTPOT_IMPORT(library, jpeg_resync_to_restart);
  PINTPOT_IMPORT(library, jpeg_read_header);
  PINTPOT_IMPORT(library, jpeg_has_multiple_scans);
  PINTPOT_IMPORT(library, jpeg_start_decompress);
  PINTPOT_IMPORT(library, jpeg_read_scanlines);
  PINTPOT_IMPORT(library, jpeg_finish_decompress);
  PINTPOT_IMPORT(library, jpeg_CreateCompress);
  PINTPOT_IMPORT(library, jpeg_stdio_dest);
  PINTPOT_IMPORT(library, jpeg_set_defaults);
  PINTPOT_IMPORT(library, jpeg_set_quality);
  PINTPOT_IMPORT(library, jpeg_start_compress);
  PINTPOT_IMPORT(library, jpeg_write_marker);
  PINTPOT_IMPORT(library, jpeg_write_scanlines);
  PINTPOT_IMPORT(library, jpeg_finish_compress);
};

const Jpeg& jpeg() {
  static const Jpeg functions;
  return functions;
}

struct Errors : jpeg_error_mgr {
  Errors() : jpeg_error_mgr() {
    jpeg().jpeg_std_error(this);
    error_exit = fail;
    // These warnings mean that pixels are being made up. The others, such as stray bytes, are common and harmless.
    emit_message = [](j_common_ptr state, int /*level*/) {
      const int code = state->err->msg_code;
      if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) fail(state);
    };
  }

  static void fail(j_common_ptr state) {
    std::array<char, JMSG_LENGTH_MAX> message{};
    state->err->format_message(state, message.data());
    static_cast<Errors*>(state->err)->escape.leave(message.data());
  }

  Escape escape;
};

template <class State>
struct Owned : State {
  explicit Owned(Errors& errors) : State() { this->err = &errors; }
  Owned(const Owned&) = delete;
  ~Owned() { jpeg().jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<State*>(this))); }
};

class JpegDecoder final : public ImageDecoder {
 public:
  explicit JpegDecoder(InputStream& input) : input_(input) {
    source_.init_source = [](j_decompress_ptr) {};
    source_.fill_input_buffer = [](j_decompress_ptr state) { return of(state).refill(); };
    source_.skip_input_data = [](j_decompress_ptr state, long bytes) { of(state).pass_over(std::max(bytes, 0L)); };
    source_.resync_to_restart = jpeg().jpeg_resync_to_restart;
    source_.term_source = [](j_decompress_ptr state) { of(state).hand_back(); };
    monitor_.progress_monitor = [](j_common_ptr state) {
      JpegDecoder& self = of(state);
      if (self.state_.input_scan_number > kMostScans) self.errors_.escape.leave("it has too many scans");
    };
    state_.client_data = this;
    bool keeps_coefficients = false;
    errors_.escape.read("JPEG", [&] {
      jpeg().jpeg_CreateDecompress(&state_, JPEG_LIB_VERSION, sizeof(jpeg_decompress_struct));
      state_.src = &source_;
      state_.progress = &monitor_;
      jpeg().jpeg_set_marker_processor(&state_, JPEG_APP0 + 1,
                                       [](j_decompress_ptr state) { return of(state).read_exif(); });
      jpeg().jpeg_read_header(&state_, TRUE);
      keeps_coefficients = jpeg().jpeg_has_multiple_scans(&state_);
    });
    header_.height = state_.image_height;
    header_.width = state_.image_width;
    header_.is_jpeg = true;
    header_.working_bytes = 256 * header_.width;
    for (const auto& part : std::span(state_.comp_info, keeps_coefficients ? state_.num_components : 0)) {
      header_.working_bytes += (part.width_in_blocks + uint64_t{4}) * (part.height_in_blocks + 4) * sizeof(JBLOCK);
    }
  }

 private:
  static JpegDecoder& of(auto* state) { return *static_cast<JpegDecoder*>(state->client_data); }

  /// Leaves the stream just after the bytes that the library has used.
  void hand_back() { input_.skip(std::exchange(lent_, 0) - std::exchange(source_.bytes_in_buffer, 0)); }

  std::string_view await(size_t bytes) {
    std::string_view at_hand;
    errors_.escape.require_input([&] { return (at_hand = input_.peek(bytes)).size() >= bytes; });
    return at_hand;
  }

  boolean refill() {
    input_.skip(std::exchange(lent_, 0));
    const std::string_view bytes = await(1);
    source_.next_input_byte = reinterpret_cast<const JOCTET*>(bytes.data());
    source_.bytes_in_buffer = lent_ = bytes.size();
    return TRUE;
  }

  void pass_over(size_t bytes) {
    hand_back();
    await(bytes);
    input_.skip(bytes);
  }

  boolean read_exif() {
    constexpr std::string_view kSignature("Exif\0\0", 6);
    hand_back();
    const std::string_view start = await(2);
    const size_t length = std::max(static_cast<uint8_t>(start[0]) * 256 + static_cast<uint8_t>(start[1]), 2);
    const std::string_view body = await(length).substr(2, length - 2);
    if (body.starts_with(kSignature) && !std::exchange(has_exif_, true)) {
      header_.orientation = exif_orientation(body.substr(kSignature.size()));
    }
    input_.skip(length);
    return TRUE;
  }

  void read_pixels(Picture& picture) override {
    const bool has_inks = state_.num_components == 4;
    state_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    std::vector<uint8_t> inks(has_inks ? 4 * header_.width : 0);
    errors_.escape.read("JPEG", [&] {
      jpeg().jpeg_start_decompress(&state_);
      for (size_t y = 0; y < header_.height; ++y) {
        uint8_t* line = has_inks ? inks.data() : picture.line(y);
        jpeg().jpeg_read_scanlines(&state_, &line, 1);
        // Files hold 255 for no ink, as Adobe's programs write them.
        for (size_t x = 0; has_inks && x < header_.width; ++x) {
          for (size_t c = 0; c < 3; ++c) picture.line(y)[3 * x + c] = (inks[4 * x + c] * inks[4 * x + 3] + 127) / 255;
        }
      }
      jpeg().jpeg_finish_decompress(&state_);
    });
  }

  InputStream& input_;
  /// The bytes of the stream that the library was last shown.
  size_t lent_ = 0;
  bool has_exif_ = false;
  Errors errors_;
  jpeg_source_mgr source_{};
  jpeg_progress_mgr monitor_{};
  Owned<jpeg_decompress_struct> state_{errors_};
};

}  // namespace

std::unique_ptr<ImageDecoder> open_jpeg(InputStream& input) { return std::make_unique<JpegDecoder>(input); }

bool write_jpeg(const RgbArray& image, std::FILE* file) {
  Errors errors;
  Owned<jpeg_compress_struct> state(errors);
  std::vector<uint8_t> buffer(3 * image.width);
  return errors.escape.attempt([&] {
    jpeg().jpeg_CreateCompress(&state, JPEG_LIB_VERSION, sizeof(jpeg_compress_struct));
    jpeg().jpeg_stdio_dest(&state, file);
    state.image_height = image.height;
    state.image_width = image.width;
    state.input_components = 3;
    state.in_color_space = JCS_RGB;
    jpeg().jpeg_set_defaults(&state);
    jpeg().jpeg_set_quality(&state, kQuality, TRUE);
    jpeg().jpeg_start_compress(&state, TRUE);
    jpeg().jpeg_write_marker(&state, JPEG_COM, reinterpret_cast<const JOCTET*>(kDrawingMark.data()),
                             kDrawingMark.size());
    for (size_t y = 0; y < image.height; ++y) {
      uint8_t* line = buffer.data();
      copy_line(image, y, line);
      jpeg().jpeg_write_scanlines(&state, &line, 1);
    }
    jpeg().jpeg_finish_compress(&state);
  });
}

}  // namespace pintpot
