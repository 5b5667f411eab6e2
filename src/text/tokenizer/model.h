#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace pintpot::tokenizing {

/// A tokenizer's model, such as BPE, which turns one word into tokens.
class Model {
 public:
  virtual ~Model() = default;

  /// Appends to `ids`, with `vocabulary` the one it was made from.
  virtual void encode(std::string_view word, const Vocabulary& vocabulary, std::vector<TokenId>& ids) const = 0;

  virtual uint64_t memory_bytes() const = 0;
};

/// A model as its files give it.
struct ModelTables {
  /// Two of the vocabulary's handles.
  struct Merge {
    uint32_t left, right;
  };

  Vocabulary vocabulary;
  std::deque<Merge> merges;    ///< BPE's, the first to be tried first.
  std::vector<double> scores;  ///< Unigram's, by id.
};

struct ModelOptions {
  enum class Kind { kBpe, kUnigram, kWordPiece };

  Kind kind = Kind::kBpe;
  /// Without one, BPE drops text that it cannot encode and Unigram refuses it.
  std::optional<std::string> unknown_token;
  bool byte_fallback = false;
  bool fuse_unknown = false;   ///< BPE only; Unigram always does.
  bool ignore_merges = false;  ///< BPE only: a word that is a token stays whole.

  std::string subword_prefix = "##";  ///< WordPiece only: it starts the tokens that continue a word.
  size_t max_word_characters = 100;   ///< WordPiece only.
};

/// Byte fallback or the unknown token, for text that the vocabulary lacks.
class Fallback {
 public:
  Fallback(const Vocabulary& vocabulary, const ModelOptions& options);

  /// False if there is no byte fallback, or no token for one of the bytes.
  bool append_bytes(std::string_view text, std::vector<TokenId>& ids) const;

  bool has_unknown() const { return unknown_token_.has_value(); }
  bool is_unknown(TokenId id) const { return id == unknown_; }
  /// Throws InputError if the vocabulary has no such token.
  TokenId unknown() const;

 private:
  std::array<TokenId, 256> bytes_;
  std::optional<std::string> unknown_token_;
  TokenId unknown_;
};

}  // namespace pintpot::tokenizing
