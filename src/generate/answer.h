#pragma once

#include "generate/generation_settings.h"
#include "generate/parsing/answer_parser.h"
#include "pintpot/model.h"

namespace pintpot {

/// An answer as it grows: its tokens, its text, and whether it has ended.
class Answer {
 public:
  /// `context` is the text's earlier tokens if the answer continues them. `tokenizer` may be null.
  /// With a `parser`, stop strings apply only to what it finds to be content.
  Answer(const GenerationSettings& settings, const Tokenizer* tokenizer, std::span<const TokenId> context,
         std::optional<AnswerParser> parser);

  /// Ends the answer at an end of text or a stop string, or else if the token `is_last`.
  void add(TokenId token, bool is_last);
  void finish(std::string_view reason);
  bool is_finished() const { return !result_.finish_reason.empty(); }
  size_t size() const { return result_.token_ids.size(); }

  /// Passes on the text that can no longer turn out to be a stop string, and the whole answer once it has ended.
  void publish(GenerationListener& listener);

 private:
  bool append(const std::string& piece, bool is_last);
  size_t find_stop(std::string_view stop, TextRange range, size_t searched) const;
  std::string seen_text(TextRange range) const;

  const GenerationSettings* settings_;
  std::optional<TextStream> stream_;
  std::optional<AnswerParser> parser_;
  /// Includes the settings' unseen tokens, which lie at `unseen_`.
  std::string text_;
  std::vector<TextRange> unseen_;
  Generation result_;
  size_t published_ = 0;
};

}  // namespace pintpot
