#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include "text/tokenizer/hash_index.h"
#include "util/function_ref.h"

namespace pintpot::tokenizing {

/// A trie that finds the keys that a text starts with. It takes nine bytes per node.
class PrefixTree {
 public:
  PrefixTree() = default;
  /// Holds key(0) to key(count - 1), save empty ones. Of equal keys the last counts.
  PrefixTree(uint32_t count, FunctionRef<std::string_view(uint32_t)> key);

  /// Calls found(number, size) for each key that starts `text`, shortest first.
  template <class Found>
  void for_each_prefix(std::string_view text, Found found) const {
    size_t node = 0;
    for (size_t size = 1; size <= text.size(); ++size) {
      const uint32_t first = first_children_[node];
      const void* child = std::memchr(labels_.data() + first, text[size - 1], first_children_[node + 1] - first);
      if (child == nullptr) return;
      node = static_cast<const char*>(child) - labels_.data();
      if (keys_[node] != kNoKey) found(keys_[node], size);
    }
  }

  uint64_t memory_bytes() const { return heap_bytes(labels_, first_children_, keys_); }
  /// The constructor's temporary memory.
  static uint64_t building_bytes(uint64_t count) { return count * 24; }

 private:
  static constexpr uint32_t kNoKey = UINT32_MAX;

  // Nodes are numbered level by level, so one node's children end where the next one's start.
  std::vector<char> labels_{0};
  std::vector<uint32_t> first_children_{1, 1};
  std::vector<uint32_t> keys_{kNoKey};
};

}  // namespace pintpot::tokenizing
