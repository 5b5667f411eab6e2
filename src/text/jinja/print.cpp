#include "text/jinja/print.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace pintpot::jinja {
namespace {

template <class Number, class... Format>
void print_number(Text& out, Number number, Format... format) {
  std::array<char, 32> digits{};
  Meter::step(4);
  out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format...).ptr - digits.data());
}

void print_float(Text& out, double number) {
  const double size = std::abs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  print_number(out, std::isnan(number) ? size : number,
               fixed ? std::chars_format::fixed : std::chars_format::scientific);
  if (fixed && number == std::floor(number)) out += ".0";
}

/// Copies runs of plain ASCII, and gives each other character to `escape`, which returns false to have it copied too.
template <class Escape>
void print_quoted(Text& out, std::string_view text, char quote, const Escape& escape) {
  const auto is_plain = [&](char byte) { return byte >= ' ' && byte <= '~' && byte != quote && byte != '\\'; };
  Meter::step(text.size() / 8);
  out += quote;
  while (true) {
    const size_t run = std::ranges::find_if_not(text, is_plain) - text.begin();
    out += text.substr(0, run);
    text.remove_prefix(run);
    if (text.empty()) break;
    const std::string_view character = take_first(text);
    if (character[0] == quote || character[0] == '\\') {
      (out += '\\') += character;
    } else if (const size_t control = std::string_view("\n\r\t").find(character[0]); control != text.npos) {
      (out += '\\') += "nrt"[control];
    } else if (!escape(code_point(character))) {
      out += character;
    }
  }
  out += quote;
}

void print_python_string(Text& out, std::string_view text) {
  const char quote = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
  print_quoted(out, text, quote, [&](int32_t code) {
    if (code < 0 || is_printable(code)) return false;
    append_escaped_code_point(out, code);
    return true;
  });
}

void print_json_string(Text& out, std::string_view text, bool ensure_ascii) {
  const auto print_unit = [&](uint32_t unit) { append_hex(out += "\\u", unit, 4); };
  print_quoted(out, text, '"', [&](int32_t code) {
    if (code < 0 || (code >= ' ' && !ensure_ascii)) return false;
    if (code == '\b' || code == '\f') {
      out += code == '\b' ? "\\b" : "\\f";
    } else if (code < 0x10000) {
      print_unit(code);
    } else {
      print_unit(0xD800 + ((code - 0x10000) >> 10));
      print_unit(0xDC00 + (code & 0x3FF));
    }
    return true;
  });
}

void print_items(Text& out, const Items& items, std::string_view open, std::string_view close) {
  out += open;
  for (size_t i = 0; i < items.size(); ++i) print_repr(i > 0 ? out += ", " : out, items[i]);
  out += close;
}

void print_entries(Text& out, const Dict& dict) {
  out += '{';
  for (std::string_view separator; const auto& [key, value] : dict.entries()) {
    print_repr(out += std::exchange(separator, ", "), key);
    print_repr(out += ": ", value);
  }
  out += '}';
}

void print_json_key(Text& out, const Value& key, const JsonStyle& style) {
  if (key.is_string()) return print_json(out, key, style);
  if (!key.is_number() && !key.is(Kind::kNone)) key.reject("a key that JSON can hold");
  print_json(out += '"', key, style);
  out += '"';
}

void print_json_container(Text& out, const Value& container, const JsonStyle& style, int level) {
  const Meter::Level nesting;
  const bool is_dict = container.is(Kind::kDict);
  const auto start_line = [&](int indents) {
    if (!style.indent) return;
    Meter::step(indents);
    out += '\n';
    while (indents-- > 0) out += *style.indent;
  };
  Items items(container);
  if (is_dict && style.sort_keys) {
    Values keys = items.to_values();
    std::ranges::stable_sort(keys, less);
    items = Items(Value::list(std::move(keys)));
  }
  out += is_dict ? '{' : '[';
  for (std::string_view separator; const Value item : items) {
    out += std::exchange(separator, style.item_separator);
    start_line(level + 1);
    if (is_dict) {
      print_json_key(out, item, style);
      out += style.key_separator;
    }
    const Value* value = is_dict ? container.as_dict().find(item) : &item;
    if (!value) fail("NaN cannot be a key");
    print_json(out, *value, style, level + 1);
  }
  if (items.size() > 0) start_line(level);
  out += is_dict ? '}' : ']';
}

}  // namespace

void print(Text& out, const Value& value) {
  if (value.is_string()) {
    out += value.as_text();
  } else if (value.is_defined()) {
    print_repr(out, value);
  }
}

Value to_string(const Value& value) {
  if (value.is_string()) return value;
  Text text;
  print(text, value);
  return Value::string(std::move(text));
}

void print_repr(Text& out, const Value& value) {
  const Meter::Level nesting;
  switch (value.kind()) {
    case Kind::kUndefined:
      out += "Undefined";
      return;
    case Kind::kNone:
      out += "None";
      return;
    case Kind::kBoolean:
      out += value.truth() ? "True" : "False";
      return;
    case Kind::kInteger:
      return print_number(out, value.as_integer());
    case Kind::kUnsigned:
      return print_number(out, value.as_unsigned());
    case Kind::kFloat:
      return print_float(out, value.as_real());
    case Kind::kString:
      return print_python_string(out, value.as_text());
    case Kind::kMarkup:
      print_python_string(out += "Markup(", value.as_text());
      out += ')';
      return;
    case Kind::kList:
      return print_items(out, Items(value), "[", "]");
    case Kind::kTuple:
      return print_items(out, Items(value), "(", value.length() == 1 ? ",)" : ")");
    case Kind::kDict:
      return print_entries(out, value.as_dict());
    case Kind::kNamespace:
      print_entries(out += "<Namespace ", value.object<Dict>());
      out += '>';
      return;
    default:
      fail("cannot print ", value.type_name());
  }
}

void print_json(Text& out, const Value& value, const JsonStyle& style, int level) {
  if (value.is_string()) {
    print_json_string(out, value.as_text(), style.ensure_ascii);
  } else if (value.is(Kind::kNone)) {
    out += "null";
  } else if (value.is(Kind::kBoolean)) {
    out += value.truth() ? "true" : "false";
  } else if (value.is_number()) {
    const double number = value.as_real();
    if (std::isfinite(number)) return print_repr(out, value);
    out += std::isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity";
  } else if (value.is_list_or_tuple() || value.is(Kind::kDict)) {
    print_json_container(out, value, style, level);
  } else {
    value.reject("something that JSON can hold");
  }
}

}  // namespace pintpot::jinja
