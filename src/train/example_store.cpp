#include "train/example_store.h"

#include <bit>

#include "util/random.h"

namespace pintpot {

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
