#pragma once

#include <map>

#include "generate/parsing/tool_calls.h"
#include "text/tokenizer.h"

namespace pintpot {

struct TextRange {
  size_t begin;
  size_t end;
};

/// Splits an answer, as it grows, into reasoning, text and tool calls. The families' marks differ enough for all to be
/// searched for at once. Text that only looks like a call stays text, and an answer with no marks is unchanged.
class AnswerParser {
 public:
  /// A template may open the reasoning itself, at the end of the prompt. With null `tools`, no call is looked for.
  AnswerParser(const Tokenizer& tokenizer, std::span<const TokenId> prompt, std::shared_ptr<const Toolbox> tools);

  /// The special tokens that the parser must see, with their text.
  static std::map<TokenId, std::string> marks_in(const Tokenizer& tokenizer, bool has_tools);
  /// Whether `text` holds a mark of reasoning or of a call.
  static bool holds_mark(std::string_view text);

  /// Adds to `update` what no later text can change.
  void push(std::string_view text, AnswerUpdate& update);
  void finish(AnswerUpdate& update);

  /// How many of the pushed bytes have been classified, and which ranges of them are content.
  size_t sorted_bytes() const { return pushed_ - held_.size(); }
  std::span<const TextRange> content() const { return content_; }
  const std::shared_ptr<const Toolbox>& tools() const { return tools_; }

 private:
  enum class Part { kBetween, kText, kReasoning, kCall, kHeader };

  // Each consumes from the start of `held_`, and returns whether the part has ended.
  bool choose_part();
  bool read_header(AnswerUpdate& update);
  bool read_prose(std::string& into);
  bool read_call(AnswerUpdate& update);
  /// Notes that the start of `held_` is content.
  void count_content(size_t size);
  bool begin(Part part, size_t skipped, std::string_view opener = {}, std::string_view closer = {});

  std::shared_ptr<const Toolbox> tools_;
  std::string held_;
  size_t pushed_ = 0;
  std::vector<TextRange> content_;
  Part part_ = Part::kBetween;
  std::string_view opener_;
  std::string_view closer_;
  /// The function that a message header has named.
  std::string recipient_;
  /// White space next to a mark is dropped.
  bool follows_mark_ = false;
  /// GLM's first line is for the name of a function, and is empty before text.
  bool has_name_line_ = false;
  /// Granite's marks are words that other models write as text.
  bool is_granite_ = false;
  bool is_complete_ = false;
};

}  // namespace pintpot
