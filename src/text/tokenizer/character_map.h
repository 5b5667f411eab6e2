#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/hash_index.h"

namespace pintpot::tokenizing {

/// SentencePiece's precompiled normalization rules: a double-array trie of strings, and what replaces each.
class CharacterMap {
 public:
  /// Throws InputError if `bytes` are damaged.
  explicit CharacterMap(std::string_view bytes);

  /// Applies the rules as tokenizers does, to short graphemes or else single characters. Stops early once `result`
  /// exceeds `limit`.
  void append_mapped(std::string_view text, size_t limit, std::string& result) const;

  uint64_t memory_bytes() const { return heap_bytes(units_, replacements_); }

 private:
  /// The replacement for the shortest rule that starts `text`.
  std::optional<std::string_view> replacement(std::string_view text) const;

  std::vector<uint32_t> units_;
  std::string replacements_;  // each ends in NUL
};

}  // namespace pintpot::tokenizing
