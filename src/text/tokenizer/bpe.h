#pragma once

#include <array>
#include <span>
#include <vector>

#include "text/tokenizer/model.h"

namespace pintpot::tokenizing {

/// Byte-pair encoding: starts from characters, and repeatedly applies the lowest-ranked merge.
class Bpe final : public Model {
 public:
  struct Merge {
    TokenId left, right, result;
  };

  /// Throws InputError if a merge names or makes a token that the vocabulary lacks.
  Bpe(const ModelTables& tables, const ModelOptions& options);

  void encode(std::string_view word, const Vocabulary& vocabulary, std::vector<TokenId>& ids) const override;
  uint64_t memory_bytes() const override;

  /// In order of priority.
  std::span<const Merge> merges() const { return merges_; }

 private:
  size_t locate(TokenId left, TokenId right) const;
  uint32_t rank(TokenId left, TokenId right) const { return ranks_[locate(left, right)]; }

  void append_characters(std::string_view word, const Vocabulary& vocabulary, std::vector<TokenId>& ids) const;
  /// Merges in place and returns how many tokens are left.
  size_t merge(std::span<TokenId> tokens) const;

  std::vector<Merge> merges_;  // by rank
  HashIndex ranks_;
  std::array<TokenId, 512> low_characters_;  // by code point; covers the byte-level alphabet
  Fallback fallback_;
  bool fuse_unknown_;
  bool ignore_merges_;
};

}  // namespace pintpot::tokenizing
