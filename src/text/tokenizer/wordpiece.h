#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/model.h"

namespace pintpot::tokenizing {

/// BERT's WordPiece: greedy longest-match-first. A word that is too long, or that has any part with no token, becomes
/// one unknown token.
class WordPiece final : public Model {
 public:
  WordPiece(const Vocabulary& vocabulary, const ModelOptions& options);

  void encode(std::string_view word, const Vocabulary& vocabulary, std::vector<TokenId>& ids) const override;
  uint64_t memory_bytes() const override { return sizeof *this + heap_bytes(prefix_); }

 private:
  bool append_tokens(std::string_view word, const Vocabulary& vocabulary, std::vector<TokenId>& ids) const;

  std::string prefix_;
  size_t max_word_characters_;
  size_t longest_token_ = 0;
  Fallback fallback_;
};

/// The steps of BertNormalizer that rewrite one character at a time.
enum class CharacterRule {
  kCleanText,     ///< Drops control characters, and makes all white space a plain space.
  kSpaceChinese,  ///< Puts a space on both sides of each CJK ideograph.
  kStripMarks,    ///< Drops nonspacing marks.
  kLowercase
};

void append_rewritten(CharacterRule rule, std::string_view text, std::string& result);

/// Whether BertPreTokenizer makes the character a word by itself.
bool is_bert_punctuation(char32_t code);

}  // namespace pintpot::tokenizing
