#include "os/input_stream.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "pintpot/error.h"

namespace pintpot {

InputStream::InputStream(const std::string& path) : name_(path == "-" ? "stdin" : path) {
  if (path != "-") file_ = File::open(path);
}

std::string_view InputStream::peek(size_t count) {
  while (end_ - begin_ < std::min(count, kBufferBytes) && !exhausted_) {
    if (begin_ > 0) std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    const ssize_t received = read(file_ ? file_->descriptor() : STDIN_FILENO, &buffer_[end_], kBufferBytes - end_);
    if (received < 0 && errno == EINTR) continue;
    if (received < 0) throw Error("cannot read {}: {}", name_, std::strerror(errno));
    end_ += received;
    exhausted_ = received == 0;
  }
  return {buffer_.data() + begin_, end_ - begin_};
}

}  // namespace pintpot
