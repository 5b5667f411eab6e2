#include "setup/token_spool.h"

#include <algorithm>
#include <cstring>

namespace pintpot {

void TokenSpool::rewind() {
  if (file_) file_->write(round_down(position_, kBytes), buffer());
  position_ = 0;
}

void TokenSpool::put(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), kBytes - position_ % kBytes);
    std::memcpy(memory_.data() + position_ % kBytes, bytes.data(), count);
    bytes = bytes.subspan(count);
    position_ += count;
    if (position_ % kBytes != 0) continue;
    if (!file_) file_ = resources_.scratch_file();
    file_->write(position_ - kBytes, buffer());
  }
}

void TokenSpool::get(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    if (file_ && position_ % kBytes == 0) file_->read(position_, buffer());
    const size_t count = std::min(bytes.size(), kBytes - position_ % kBytes);
    std::memcpy(bytes.data(), memory_.data() + position_ % kBytes, count);
    bytes = bytes.subspan(count);
    position_ += count;
  }
}

}  // namespace pintpot
