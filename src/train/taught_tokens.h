#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/training.h"
#include "setup/row_encoder.h"

namespace pintpot {

/// Finds what a data set teaches that the model does not know yet: how an answer ends, and special tokens.
class TaughtTokens {
 public:
  /// With `may_add_tokens` off, rows stay exactly as the encoder made them.
  TaughtTokens(ModelFiles& files, RowEncoder& encoder, const ModelFacts& facts, Objective objective,
               bool may_add_tokens);

  /// Records an example. If its chat template ends the last answer with no special token, adds the EOS.
  void see(const Row& row, EncodedRow& example);

  struct Findings {
    /// The end-of-turn tokens that the data teaches, and at which the model's own settings do not stop.
    std::vector<TokenId> stop_tokens;
    /// The end of turn, if it is plain text and not a token.
    std::optional<std::string> stop_text;
    /// Special tokens in the rows that the model has not been trained on, as far as its settings tell.
    std::vector<TokenId> untrained;
    /// The system message of every conversation, if all have the same.
    std::optional<std::string> system;
    /// Whether there are prompts, and none went through a chat template.
    bool has_only_bare_prompts = false;
  };
  Findings findings();

  void reserve(Ledger& ledger) const;

 private:
  /// What the chat template writes after an answer.
  struct TurnEnd {
    std::optional<TokenId> token;
    /// Set only if there is no token.
    std::string text;
    /// Whether a row's last answer is followed by a token that stops, or will.
    bool closes_rows = true;
    /// The template's text, and a conversation in it.
    std::string markup;
  };

  const TurnEnd& turn_end();
  TurnEnd find_turn_end();
  std::string spelling(TokenId id) const;
  bool is_special(TokenId id) const;
  bool may_teach_a_stop() const;

  ModelFiles& files_;
  RowEncoder& encoder_;
  const ModelFacts& facts_;
  /// Whether the model learns to write a decoder's tokens, as opposed to a reward or a translation.
  const bool continues_text_;
  const bool may_add_tokens_;
  std::optional<TurnEnd> turn_end_;
  /// Both are indexed by token id.
  std::vector<bool> is_in_text_;
  std::vector<bool> is_target_;
  /// The first row's last targets, and the rows that have one of them.
  std::vector<TokenId> first_ending_;
  size_t rows_with_that_ending_ = 0;
  size_t rows_ = 0;
  bool has_chats_ = false;
  bool has_prompts_ = false;
  std::optional<std::string> system_;
};

}  // namespace pintpot
