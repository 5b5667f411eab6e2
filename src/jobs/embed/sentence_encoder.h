#pragma once

#include "setup/row_encoder.h"

namespace pintpot {

/// Turns rows into an encoder's tokens as sentence-transformers does: with a prefix, and cut to the model's limit.
class SentenceEncoder {
 public:
  SentenceEncoder(ModelFiles& files, const EmbeddingOptions& options, const ModelFacts& facts, RowEncoder& rows);

  /// The tokens are the result's `source`. Its `length` is their number before the cut.
  EncodedRow encode(const Row& row) const;
  /// How many tokens at a text's start come from the prefix, special ones included.
  size_t prefix_tokens() const;
  size_t limit() const { return limit_; }

 private:
  std::vector<TokenId> tokens_of(const std::string& text) const;

  RowEncoder& rows_;
  std::string prefix_;
  bool lowercases_;
  size_t limit_;
};

}  // namespace pintpot
