#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/character_map.h"
#include "text/tokenizer/normal_form.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/wordpiece.h"

namespace pintpot::tokenizing {

/// A stretch of the text on its way to the model.
struct Piece {
  std::string_view text;
  /// Whether it begins with the text's first character.
  bool is_first;

  Piece slice(size_t begin, size_t end) const { return {text.substr(begin, end - begin), is_first && begin == 0}; }
};

/// Rewrites text, step by step.
struct Normalizer {
  /// The most that normalization may expand a text: the growth of spaces into "▁". It bounds encoding's memory.
  static constexpr size_t kMaxGrowth = 3;
  static constexpr size_t kGrowthAllowance = 16384;

  struct Prepend {
    std::string prefix;
  };
  struct Replace {
    Pattern pattern;
    std::string content;
  };
  struct Strip {
    bool left, right;
  };
  using Step = std::variant<NormalForm, CharacterMap, CharacterRule, Prepend, Replace, Strip>;

  /// Appends the steps of BertNormalizer.
  void add_bert(bool clean_text, bool handle_chinese_chars, bool strip_accents, bool lowercase);

  /// The result may lie in `storage`. Throws InputError if it would be longer than `limit`.
  Piece apply(Piece piece, size_t limit, std::string& storage) const;

  uint64_t memory_bytes() const;

  std::vector<Step> steps;
};

}  // namespace pintpot::tokenizing
