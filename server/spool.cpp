#include "spool.h"

#include <algorithm>

namespace pintpot::server {
namespace {

/// The file's pages are dropped from the page cache once per MiB.
bool crosses_mebibyte(uint64_t offset, uint64_t size) { return (offset + size) / kMiB != offset / kMiB; }

}  // namespace

bool Spool::add_block() {
  // One long response may take only half of the shared memory.
  if (file_ || blocks_.size() > room_.blocks_ / 2) return false;
  if (!blocks_.empty() && ++room_.taken_ > room_.blocks_) {
    --room_.taken_;
    return false;
  }
  blocks_.push_back(std::make_unique<Block>());
  return true;
}

void Spool::overflow(std::string_view bytes) {
  if (!file_) file_ = ScratchFile::create(room_.scratch_);
  file_->write(size_ - memory_bytes(), bytes);
  if (crosses_mebibyte(size_, bytes.size())) file_->drop_cached_pages();
  size_ += bytes.size();
}

void Spool::append(std::string_view bytes) {
  while (!bytes.empty()) {
    if (size_ >= memory_bytes() && !add_block()) return overflow(bytes);
    const size_t count = bytes.copy(blocks_.back()->data() + size_ % kBlockBytes, memory_bytes() - size_);
    bytes.remove_prefix(count);
    size_ += count;
  }
}

void Spool::read(uint64_t offset, uint64_t size, const std::function<void(std::string_view)>& use) const {
  for (const uint64_t end = offset + size; offset < end;) {
    const size_t count = std::min(end - offset, kBlockBytes - offset % kBlockBytes);
    if (offset < memory_bytes()) {
      use({blocks_[offset / kBlockBytes]->data() + offset % kBlockBytes, count});
    } else {
      Block block;
      file_->read(offset - memory_bytes(), std::span(block).first(count));
      if (crosses_mebibyte(offset, count)) file_->drop_cached_pages();
      use({block.data(), count});
    }
    offset += count;
  }
}

void Spool::clear() {
  if (!blocks_.empty()) room_.taken_ -= blocks_.size() - 1;
  blocks_ = decltype(blocks_)();
  file_.reset();
  size_ = 0;
}

}  // namespace pintpot::server
