#include "os/file_appender.h"

#include <algorithm>
#include <utility>

namespace pintpot {

FileAppender::FileAppender(const File& file, uint64_t offset, Observer observe)
    : file_(file), observe_(std::move(observe)), offset_(offset) {}

void FileAppender::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const uint64_t count = std::min<uint64_t>(bytes.size(), kBlockBytes - filled_);
    std::ranges::copy(bytes.first(count), filling_.data() + filled_);
    filled_ += count;
    bytes = bytes.subspan(count);
    if (filled_ == kBlockBytes) write_block();
  }
}

void FileAppender::finish() {
  write_block();
  written_.get();
  file_.resize(offset_);
}

void FileAppender::write_block() {
  if (written_.valid()) written_.get();
  std::swap(filling_, writing_);
  written_ = std::async(std::launch::async, [this, offset = offset_, size = filled_] {
    if (observe_) observe_({writing_.data(), size});
    file_.write(offset, {writing_.data(), round_up(size, kIoAlignment)});
  });
  offset_ += std::exchange(filled_, 0);
}

}  // namespace pintpot
