#pragma once

#include <vector>

#include "text/tokenizer/model.h"
#include "text/tokenizer/prefix_tree.h"

namespace pintpot::tokenizing {

/// The Unigram model: segments a word into the tokens with the highest total score.
class Unigram final : public Model {
 public:
  /// Throws InputError unless every token has a score.
  Unigram(const ModelTables& tables, const ModelOptions& options);

  void encode(std::string_view word, const Vocabulary& vocabulary, std::vector<TokenId>& ids) const override;
  uint64_t memory_bytes() const override;

 private:
  std::vector<double> scores_;
  double unknown_score_;
  PrefixTree tokens_;
  Fallback fallback_;
};

}  // namespace pintpot::tokenizing
