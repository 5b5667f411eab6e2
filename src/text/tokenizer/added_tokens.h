#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/prefix_tree.h"
#include "text/tokenizer/vocabulary.h"
#include "util/function_ref.h"

namespace pintpot::tokenizing {

struct AddedToken {
  std::string content;
  bool special = false;       ///< Decoding can skip it.
  bool normalized = false;    ///< It is looked for after the normalizer, not before.
  bool single_word = false;   ///< It does not count inside a word.
  bool lstrip = false;        ///< It swallows the white space before it.
  bool rstrip = false;        ///< It swallows the white space after it.
  bool only_follows = false;  ///< It counts only straight after another added token.

  bool operator==(const AddedToken&) const = default;
};

/// The tokens that are cut out of the text before the model sees it.
class AddedTokens {
 public:
  struct Entry {
    AddedToken token;
    TokenId id;
    /// As it appears in the text that is searched for it, and in decoded text.
    std::string spelling;
  };

  /// A known token keeps its id and takes the new flags. A new one gets the next id after the vocabulary.
  void add(const AddedToken& token, const Vocabulary& vocabulary);
  /// The same, but a new one gets a new id even if the vocabulary spells it too.
  void add_apart(const AddedToken& token, const Vocabulary& vocabulary);
  /// Call after the last add(). Without `match_special`, special tokens in a text are ordinary text.
  void prepare(const Normalizer& normalizer, bool match_special);

  /// Decides whether to accept a token at the place in the text where `match` spells it.
  using Filter = FunctionRef<bool(const Entry&, std::string_view match)>;
  /// Splits `piece` at the accepted tokens, leftmost and longest first. A `normalized` piece is searched only for
  /// normalized tokens, and any other for all tokens as they are written.
  void split(Piece piece, bool normalized, Filter counts, FunctionRef<void(Piece)> on_text,
             FunctionRef<void(TokenId)> on_token) const;
  /// Shows each token that `text` starts with, as it is written.
  void for_each_prefix(std::string_view text, FunctionRef<void(const Entry&)> found) const;

  const Entry* find(std::string_view content) const;
  const Entry* find(TokenId id) const;
  std::span<const Entry> entries() const { return entries_; }
  /// One more than the largest id.
  TokenId end() const { return end_; }

  uint64_t memory_bytes() const;

 private:
  bool joins_word(std::string_view text, size_t begin, size_t end) const;

  StringTable contents_;
  std::vector<Entry> entries_;  // numbered as contents_
  std::vector<uint32_t> in_id_order_;
  TokenId end_ = 0;
  PrefixTree raw_, normalized_;
  std::optional<Pattern> word_character_;
  bool match_special_ = true;
};

}  // namespace pintpot::tokenizing
