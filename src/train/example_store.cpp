#include "train/example_store.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "util/random.h"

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
    const size_t count = std::min({bytes.size(), in_file - offset, kWindowBytes - offset % kIoAlignment});
    std::memcpy(bytes.data(), file_->read_covering(offset, count, window_.data()), count);
    bytes = bytes.subspan(count);
    offset += count;
  }
  if (!bytes.empty()) std::memcpy(bytes.data(), last_block_.data() + (offset - in_file), bytes.size());
}

void ExampleStore::add(const Example& example) {
  const Entry entry{tokens_.size(), static_cast<uint32_t>(example.tokens.size()),
                    static_cast<uint32_t>(example.source.size()), example.margin};
  entries_.append(std::as_bytes(std::span(&entry, 1)));
  for (const auto* list : {&example.tokens, &example.targets, &example.source}) {
    tokens_.append(std::as_bytes(std::span(*list)));
    hash_ = mix(hash_, list->size());
    for (const int32_t token : *list) hash_ = mix(hash_, token);
  }
  if (example.margin != 0) hash_ = mix(hash_, std::bit_cast<uint32_t>(example.margin));
}

Example ExampleStore::at(size_t index) const {
  Entry entry{};
  entries_.read(index * sizeof(Entry), std::as_writable_bytes(std::span(&entry, 1)));
  std::vector<int32_t> all(2 * size_t{entry.tokens} + entry.source);
  tokens_.read(entry.offset, std::as_writable_bytes(std::span(all)));
  const auto targets = all.begin() + entry.tokens, source = targets + entry.tokens;
  return {.tokens = {all.begin(), targets},
          .targets = {targets, source},
          .source = {source, all.end()},
          .margin = static_cast<float>(entry.margin)};
}

}  // namespace pintpot
