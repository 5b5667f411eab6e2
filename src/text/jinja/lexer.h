#pragma once

#include <string_view>

#include "text/jinja/limits.h"

namespace pintpot::jinja {

struct Token {
  enum Type { kEnd, kData, kOpenOutput, kOpenStatement, kClose, kName, kSymbol, kString, kInteger, kFloat };

  Type type = kEnd;
  /// A string's is what stands between its quotes.
  std::string_view text;
  uint32_t line = 1;
};

/// Splits a template into tokens, with Jinja's options trim_blocks and lstrip_blocks.
class Lexer {
 public:
  /// Lines end in \n alone.
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  Token next();
  uint32_t line() const { return line_; }

 private:
  Token next_outside_tag();
  Token next_inside_tag();
  Token take(Token::Type type, size_t size);
  Token take_data(size_t size);
  Token take_raw();
  Token take_string();
  Token take_number();
  void skip(size_t size) { take(Token::kData, size); }
  bool skip_close(std::string_view delimiter);

  std::string_view source_;
  std::string_view rest_;
  uint32_t line_ = 1;
  /// What ends the tag that is open, if one is.
  std::string_view close_;
  int open_brackets_ = 0;
};

/// Appends the characters that a string token stands for.
void unescape(Text& out, std::string_view literal);

}  // namespace pintpot::jinja
