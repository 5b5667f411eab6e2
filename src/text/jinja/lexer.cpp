#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "text/jinja/strings.h"
#include "util/strings.h"

namespace pintpot::jinja {
namespace {

bool has_at(std::string_view text, size_t at, std::string_view choices) {
  return at < text.size() && choices.find(text[at]) != kNowhere;
}

bool has_digit_at(std::string_view text, size_t at) { return has_at(text, at, "0123456789"); }

size_t find_tag(std::string_view text) {
  size_t at = text.find('{');
  while (at != kNowhere && !has_at(text, at + 1, "{%#")) at = text.find('{', at + 1);
  return std::min(at, text.size());
}

/// The length of a tag's opening delimiter, with its sign.
size_t opening_size(std::string_view tag) { return has_at(tag, 2, "-+") ? 3 : 2; }

/// If the tag is a statement of just this word, what follows the word; else nothing.
std::string_view after_lone_word(std::string_view tag, std::string_view word) {
  if (!tag.starts_with("{%")) return {};
  tag = strip_left(tag.substr(opening_size(tag)));
  if (!tag.starts_with(word)) return {};
  tag = strip_left(tag.substr(word.size()));
  return tag.substr(has_at(tag, 0, "-+")).starts_with("%}") ? tag : std::string_view();
}

size_t name_size(std::string_view text) {
  size_t size = 0;
  for (std::string_view rest = text; !rest.empty(); size = text.size() - rest.size()) {
    const int32_t code = code_point(take_first(rest));
    if (code != '_' && !is_letter(code) && !is_digit(code)) break;
  }
  return size;
}

int32_t take_code(std::string_view& text, size_t most_digits, int base) {
  const std::string_view digits = text.substr(0, most_digits);
  uint32_t code = 0;
  const size_t used = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr - digits.data();
  if (base == 16 && used < most_digits) fail("an escape in a string is cut short");
  text.remove_prefix(used);
  return static_cast<int32_t>(code);
}

}  // namespace

Token Lexer::next() { return close_.empty() ? next_outside_tag() : next_inside_tag(); }

Token Lexer::take(Token::Type type, size_t size) {
  const Token token{type, rest_.substr(0, size), line_};
  line_ += std::ranges::count(token.text, '\n');
  rest_.remove_prefix(size);
  return token;
}

/// Takes the text before a tag, less the space that the tag strips.
Token Lexer::take_data(size_t size) {
  const bool starts_line = rest_.data() == source_.data() || rest_.data()[-1] == '\n';
  Token data = take(Token::kData, size);
  if (has_at(rest_, 2, "-")) {
    data.text = strip_right(data.text);
  } else if (has_at(rest_, 1, "%#") && !has_at(rest_, 2, "+")) {
    const size_t last_line = data.text.rfind('\n') + 1;
    if ((last_line > 0 || starts_line) && strip_left(data.text.substr(last_line)).empty()) {
      data.text = data.text.substr(0, last_line);
    }
  }
  return data;
}

/// Skips the closing delimiter, if it is next, and the space that it strips.
bool Lexer::skip_close(std::string_view delimiter) {
  const bool is_output = delimiter == "}}";
  const char sign = has_at(rest_, 0, is_output ? "-" : "-+") ? rest_[0] : '\0';
  if (!rest_.substr(sign != 0).starts_with(delimiter)) return false;
  skip(sign ? 3 : 2);
  if (sign == '-') skip(rest_.size() - strip_left(rest_).size());
  if (!sign && !is_output && rest_.starts_with('\n')) skip(1);
  return true;
}

Token Lexer::take_raw() {
  const std::string_view close = after_lone_word(rest_, "raw");
  skip(rest_.size() - close.size());
  if (close.starts_with("%}")) {
    skip(2);
  } else {
    skip_close("%}");
  }
  size_t end = rest_.find("{%");
  while (end != kNowhere && after_lone_word(rest_.substr(end), "endraw").empty()) end = rest_.find("{%", end + 2);
  if (end == kNowhere) fail("raw has no endraw");
  const Token data = take_data(end);
  skip(rest_.size() - after_lone_word(rest_, "endraw").size());
  skip_close("%}");
  return data;
}

Token Lexer::next_outside_tag() {
  while (rest_.starts_with("{#")) {
    skip(opening_size(rest_));
    const size_t end = rest_.find("#}");
    if (end == kNowhere) fail("a comment is not closed");
    skip(end - (end > 0 && has_at(rest_, end - 1, "-+")));
    skip_close("#}");
  }
  if (rest_.empty()) return take(Token::kEnd, 0);
  if (const size_t tag = find_tag(rest_); tag > 0) return take_data(tag);
  if (!after_lone_word(rest_, "raw").empty()) return take_raw();
  const bool is_output = rest_[1] == '{';
  close_ = is_output ? "}}" : "%}";
  return take(is_output ? Token::kOpenOutput : Token::kOpenStatement, opening_size(rest_));
}

Token Lexer::take_string() {
  size_t end = 1;
  while (end < rest_.size() && rest_[end] != rest_[0]) end += rest_[end] == '\\' ? 2 : 1;
  if (end >= rest_.size()) fail("a string is not closed");
  Token token = take(Token::kString, end + 1);
  token.text = token.text.substr(1, end - 1);
  return token;
}

Token Lexer::take_number() {
  if (rest_[0] == '0' && has_at(rest_, 1, "bBoOxX")) return take(Token::kInteger, name_size(rest_));
  const auto end_of_digits = [&](size_t at) {
    while (has_digit_at(rest_, at) || (has_at(rest_, at, "_") && has_digit_at(rest_, at + 1))) ++at;
    return at;
  };
  const size_t whole = end_of_digits(0);
  // In `pairs.0.1` these are two indices.
  if (rest_.data()[-1] == '.') return take(Token::kInteger, whole);
  size_t end = has_at(rest_, whole, ".") && has_digit_at(rest_, whole + 1) ? end_of_digits(whole + 1) : whole;
  const size_t exponent = end + 1 + has_at(rest_, end + 1, "+-");
  if (has_at(rest_, end, "eE") && has_digit_at(rest_, exponent)) end = end_of_digits(exponent);
  return take(end == whole ? Token::kInteger : Token::kFloat, end);
}

Token Lexer::next_inside_tag() {
  skip(rest_.size() - strip_left(rest_).size());
  if (rest_.empty()) return take(Token::kEnd, 0);
  if (const uint32_t line = line_; open_brackets_ <= 0 && skip_close(close_)) {
    return {Token::kClose, std::exchange(close_, {}), line};
  }
  if (has_at(rest_, 0, "'\"")) return take_string();
  if (has_digit_at(rest_, 0)) return take_number();
  if (const size_t size = name_size(rest_); size > 0) return take(Token::kName, size);
  for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
    if (rest_.starts_with(symbol)) return take(Token::kSymbol, 2);
  }
  open_brackets_ += has_at(rest_, 0, "([{") - has_at(rest_, 0, ")]}");
  return take(Token::kSymbol, byte_offset(rest_, 1));
}

void unescape(Text& out, std::string_view literal) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv", kMeanings = "\\'\"\a\b\f\n\r\t\v";
  for (size_t slash = 0; (slash = literal.find('\\')) != kNowhere;) {
    out += literal.substr(0, slash);
    literal.remove_prefix(slash + 1);
    if (has_at(literal, 0, "01234567")) {
      append_code_point(out, take_code(literal, 3, 8));
      continue;
    }
    const std::string_view character = take_first(literal);
    const char letter = character[0];
    if (has_at(character, 0, kLetters)) {
      out += kMeanings[kLetters.find(letter)];
    } else if (has_at(character, 0, "xuU")) {
      append_code_point(out, take_code(literal, letter == 'x' ? 2 : letter == 'u' ? 4 : 8, 16));
    } else if (letter == 'N') {
      fail("the escape \\N is not implemented");
    } else if (character.size() > 1) {
      // Jinja escapes what is not ASCII before it unescapes, so the two backslashes pair up.
      append_escaped_code_point(out, code_point(character));
    } else if (letter != '\n') {
      (out += '\\') += letter;
    }
  }
  out += literal;
}

}  // namespace pintpot::jinja
