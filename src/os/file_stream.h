#pragma once

#include <algorithm>
#include <array>
#include <istream>

#include "os/file.h"

namespace pintpot {

/// A file for code that wants a stream. A read that fails throws File's error, where std::ifstream would just end.
class FileStream final : private std::streambuf, public std::istream {
 public:
  /// Throws InputError.
  explicit FileStream(const Path& path) : std::istream(this), file_(File::open(path)), size_(file_.size()) {
    exceptions(badbit);
  }

 private:
  int underflow() override {
    const std::span piece = std::span(buffer_).first(std::min<uint64_t>(buffer_.size(), size_ - offset_));
    if (piece.empty()) return std::char_traits<char>::eof();
    file_.read(offset_, std::as_writable_bytes(piece));
    offset_ += piece.size();
    setg(piece.data(), piece.data(), piece.data() + piece.size());
    return std::char_traits<char>::to_int_type(piece.front());
  }

  File file_;
  uint64_t size_;
  uint64_t offset_ = 0;
  std::array<char, 8 * kKiB> buffer_{};
};

}  // namespace pintpot
