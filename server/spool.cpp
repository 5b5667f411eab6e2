#include "spool.h"

#include <algorithm>

#include "os/machine.h"
#include "pintpot/error.h"

namespace pintpot::server {
namespace {

/// Whether a transfer has passed one of the points at which a file's pages leave the page cache.
bool passes_checkpoint(uint64_t offset, uint64_t size) { return (offset + size) / kMiB != offset / kMiB; }

}  // namespace

bool Spool::add_block() {
  // One long response leaves half of the room to the others.
  if (file_ || blocks_.size() > room_.blocks_ / 2) return false;
  if (!blocks_.empty() && ++room_.taken_ > room_.blocks_) {
    --room_.taken_;
    return false;
  }
  blocks_.push_back(std::make_unique<Block>());
  return true;
}

void Spool::overflow(std::string_view bytes) {
  try {
    if (!file_) file_ = File::temporary(scratch_folder(room_.scratch_));
  } catch (const InputError& error) {
    // The fault is not in the client's input.
    throw Error("{}", error.what());
  }
  file_->write(size_ - memory_bytes(), std::as_bytes(std::span(bytes)));
  if (passes_checkpoint(size_, bytes.size())) file_->drop_cached_pages();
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

void Spool::read(uint64_t offset, uint64_t size, FunctionRef<void(std::string_view)> use) const {
  for (const uint64_t end = offset + size; offset < end;) {
    const size_t count = std::min(end - offset, kBlockBytes - offset % kBlockBytes);
    if (offset < memory_bytes()) {
      use({blocks_[offset / kBlockBytes]->data() + offset % kBlockBytes, count});
    } else {
      Block block;
      file_->read(offset - memory_bytes(), std::as_writable_bytes(std::span(block).first(count)));
      if (passes_checkpoint(offset, count)) file_->drop_cached_pages();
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
