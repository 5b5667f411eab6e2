#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "os/file.h"

namespace pintpot {

/// A file, a pipe or stdin, read once from its start. Waits for no more bytes than it is asked for.
class InputStream {
 public:
  static constexpr size_t kBufferBytes = 64 * kKiB;

  /// "-" is stdin. Throws InputError.
  explicit InputStream(const std::string& path);

  /// The path, or "stdin".
  const std::string& name() const { return name_; }

  /// Returns the buffered bytes: at least `count`, unless the input or the buffer ends first. Valid until the next
  /// peek.
  std::string_view peek(size_t count = 1);
  /// Consumes bytes that peek() has returned.
  void skip(size_t count) { begin_ += count; }

 private:
  std::string name_;
  std::optional<File> file_;
  std::string buffer_ = std::string(kBufferBytes, '\0');
  size_t begin_ = 0;
  size_t end_ = 0;
  bool exhausted_ = false;
};

}  // namespace pintpot
