#include "setup/files/stamp.h"

#include "os/paths.h"
#include "util/strings.h"

namespace pintpot {
namespace {

/// The checksum is Adler-32, which Python has too.
std::string stamp_of(std::string_view text) {
  constexpr uint32_t kModulus = 65521;
  uint32_t low = 1, high = 0;
  for (const unsigned char byte : text) {
    low = (low + byte) % kModulus;
    high = (high + low) % kModulus;
  }
  return std::format(" pintpot {:08x}", high << 16 | low);
}

}  // namespace

std::string stamped(const std::string& text, std::string_view open, std::string_view close) {
  return std::format("{}{}{}: once edited, this file is never replaced{}\n", text, open, stamp_of(text), close);
}

bool has_valid_stamp(const Path& path) {
  std::error_code unreadable;
  if (std::filesystem::file_size(path, unreadable) > kMiB || unreadable) return false;
  const std::string whole = read_file(path);
  const std::string_view text = without_trailing_space(whole);
  const size_t last_line = text.rfind('\n') + 1;
  return text.find(stamp_of(text.substr(0, last_line)), last_line) != std::string_view::npos;
}

bool may_write_stamped(const Path& path, Progress& progress) {
  if (!is_taken(path) || has_valid_stamp(path)) return true;
  progress.note(std::format("{} is not as pintpot wrote it, so it stays, and no new one is written", path.string()));
  return false;
}

}  // namespace pintpot
