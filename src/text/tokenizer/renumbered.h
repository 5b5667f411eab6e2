#pragma once

#include <memory>

#include "text/tokenizer/model.h"

namespace pintpot::tokenizing {

/// A model that cuts words by a vocabulary of its own, whose tokens take their ids from another. M2M100 works so.
class Renumbered final : public Model {
 public:
  /// `inner` fuses unknown characters and has no byte fallback.
  Renumbered(std::unique_ptr<Model> inner, Vocabulary inner_vocabulary, std::string_view inner_unknown,
             TokenId unknown);

  void encode(std::string_view word, const Vocabulary& vocabulary, std::vector<TokenId>& ids) const override;
  uint64_t memory_bytes() const override;

 private:
  /// The start of `text` that the inner vocabulary cannot spell.
  std::string_view unknown_prefix(std::string_view text) const;

  std::unique_ptr<Model> inner_;
  Vocabulary inner_vocabulary_;
  TokenId inner_unknown_;
  TokenId unknown_;
};

}  // namespace pintpot::tokenizing
