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
  enum class Matching {
    kByGrapheme,  ///< As tokenizers does: the shortest rule for a short grapheme, or else for each of its characters.
    kLongest,     ///< As SentencePiece does.
  };

  /// Throws InputError if `bytes` are damaged.
  explicit CharacterMap(std::string_view bytes, Matching matching = Matching::kByGrapheme);

  /// Stops early once `result` exceeds `limit`.
  void append_mapped(std::string_view text, size_t limit, std::string& result) const;

  uint64_t memory_bytes() const { return heap_bytes(units_, replacements_); }

 private:
  struct Rule {
    size_t size;  ///< Of what it replaces.
    std::string_view replacement;
  };

  /// The rule for the start of `text`.
  std::optional<Rule> find_rule(std::string_view text) const;
  void append_longest(std::string_view text, size_t limit, std::string& result) const;
  void append_by_grapheme(std::string_view text, size_t limit, std::string& result) const;

  Matching matching_;
  std::vector<uint32_t> units_;
  std::string replacements_;  // each ends in NUL
};

}  // namespace pintpot::tokenizing
