#include "setup/token_spool.h"

#include <algorithm>
#include <cstring>

namespace pintpot {

void SpilledBytes::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), kBlockBytes - size_ % kBlockBytes);
    std::memcpy(last_block_.data() + size_ % kBlockBytes, bytes.data(), count);
    bytes = bytes.subspan(count);
    size_ += count;
    if (size_ % kBlockBytes != 0) continue;
    if (!file_) file_ = resources_.scratch_file();
    file_->write(size_ - kBlockBytes, {last_block_.data(), kBlockBytes});
  }
}

void SpilledBytes::read(uint64_t offset, std::span<std::byte> bytes) const {
  const uint64_t in_file = round_down(size_, kBlockBytes);
  while (!bytes.empty() && offset < in_file) {
    const uint64_t start = round_down(offset, kWindowBytes);
    if (window_start_ != start) {
      window_start_.reset();
      file_->read(start, {window_.data(), kWindowBytes});
      window_start_ = start;
    }
    const size_t count = std::min(bytes.size(), start + kWindowBytes - offset);
    std::memcpy(bytes.data(), window_.data() + (offset - start), count);
    bytes = bytes.subspan(count);
    offset += count;
  }
  if (!bytes.empty()) std::memcpy(bytes.data(), last_block_.data() + (offset - in_file), bytes.size());
}

}  // namespace pintpot
