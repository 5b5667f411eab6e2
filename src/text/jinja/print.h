#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace pintpot::jinja {

/// Python's str().
void print(Text& out, const Value& value);
Value to_string(const Value& value);

/// Python's repr().
void print_repr(Text& out, const Value& value);

/// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string_view> indent;
  std::string_view item_separator = ", ";
  std::string_view key_separator = ": ";
};

void print_json(Text& out, const Value& value, const JsonStyle& style, int level = 0);

}  // namespace pintpot::jinja
