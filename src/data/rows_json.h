#pragma once

#include <string>
#include <string_view>

#include "util/function_ref.h"

namespace pintpot {

constexpr std::string_view kJsonSpace = " \t\r\n";

/// Follows strings and brackets a character at a time, to tell where a value ends without parsing it.
class JsonNesting {
 public:
  void advance(char c) {
    if (escaped_) {
      escaped_ = false;
    } else if (c == '"') {
      in_string_ = !in_string_;
    } else if (in_string_) {
      escaped_ = c == '\\';
    } else {
      depth_ += (c == '{' || c == '[') - (c == '}' || c == ']');
    }
  }

  bool outermost() const { return depth_ <= 0 && !in_string_; }
  bool in_string() const { return in_string_; }

 private:
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

/// A JSON value, read in place. A parsed tree would take ten times the bytes of a list of token ids.
class JsonView {
 public:
  /// Throws InputError for text that is not JSON or nests deeper than kMaxJsonDepth.
  static JsonView checked(std::string_view text);

  std::string_view text() const { return text_; }
  bool is_null() const { return text_.front() == 'n'; }
  bool is_string() const { return text_.front() == '"'; }
  bool is_array() const { return text_.front() == '['; }
  bool is_object() const { return text_.front() == '{'; }

  std::string string() const;
  void for_each_element(FunctionRef<void(JsonView)> visit) const;
  void for_each_member(FunctionRef<void(JsonView key, JsonView value)> visit) const;

 private:
  explicit JsonView(std::string_view text);

  std::string_view text_;
};

/// The start of some UTF-8, short enough for a message.
std::string first_characters(std::string_view text);

}  // namespace pintpot
