// The filters that work on one string or number.
#include <charconv>
#include <cmath>
#include <optional>

#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace pintpot::jinja {
namespace {

Value call_method(std::string_view name, const Value& self, const Arguments& arguments = {}) {
  return find_string_method(name)(to_string(self), arguments);
}

Value trim(const Value& self, const Arguments& arguments) { return call_method("strip", self, arguments); }
Value lower(const Value& self, const Arguments& arguments) { return call_method("lower", self, arguments); }
Value upper(const Value& self, const Arguments& arguments) { return call_method("upper", self, arguments); }
Value capitalize(const Value& self, const Arguments& arguments) { return call_method("capitalize", self, arguments); }

Value center(const Value& self, const Arguments& arguments) {
  const Value width = arguments.bind("width")[0].value_or(Value::integer(80));
  return call_method("center", self, {{&width, 1}});
}

Value replace(const Value& self, const Arguments& arguments) {
  const auto [from, to, count] = arguments.bind("old", "new", "count");
  const std::array strings{to_string(*from), to_string(*to), count.value_or(Value::none())};
  return call_method("replace", self, {strings}).with_kind(Kind::kString);
}

/// Unlike the method, this starts a word only after a space, a hyphen or an opening bracket.
Value title(const Value& self, const Arguments& arguments) {
  arguments.bind();
  const Value source = to_string(self);
  Text out;
  bool starts_word = true;
  for (std::string_view text = source.as_text(); !text.empty();) {
    const std::string_view character = take_first(text);
    out += change_case(character, starts_word ? Case::kUpper : Case::kLower);
    starts_word = is_space(code_point(character)) || character.find_first_of("-({[<") == 0;
  }
  return Value::string(std::move(out));
}

Value wordcount(const Value& self, const Arguments& arguments) {
  arguments.bind();
  const Value source = to_string(self);
  int64_t words = 0;
  bool in_word = false;
  for (std::string_view text = source.as_text(); !text.empty();) {
    const int32_t code = code_point(take_first(text));
    const bool was_in_word = std::exchange(in_word, is_letter(code) || is_numeric(code) || code == '_');
    words += in_word && !was_in_word;
  }
  return Value::integer(words);
}

/// An indent is a string or a number of spaces.
Value indentation(const Value& width) { return width.is_string() ? width : multiply(Value::borrowed(" "), width); }

Value indent(const Value& self, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind("width", "first", "blank");
  const Value margin = indentation(width.value_or(Value::integer(4)));
  const Items lines(call_method("splitlines", self.append("\n")));
  Text out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out += '\n';
    if (i == 0 ? first.flag() : blank.flag() || lines[i].truth()) out += margin.as_text();
    out += lines[i].as_text();
  }
  return Value::string(std::move(out)).with_kind(self.kind());
}

Value truncate_text(const Value& self, const Arguments& arguments) {
  const auto [length, cuts_words, ending, leeway] = arguments.bind("length", "killwords", "end", "leeway");
  const Value end = ending.value_or(Value::borrowed("..."));
  const int64_t limit = length.integer_or(255), end_length = static_cast<int64_t>(end.length());
  if (limit < end_length || leeway.integer_or(5) < 0) fail("truncate: the length or the leeway is too small");
  if (static_cast<int64_t>(self.length()) - limit <= leeway.integer_or(5)) return self;
  std::string_view kept = self.as_text().substr(0, byte_offset(self.as_text(), limit - end_length));
  if (!cuts_words.flag()) kept = kept.substr(0, kept.rfind(' '));
  return add(self.substring(kept), end);
}

Value format(const Value& self, const Arguments& arguments) {
  if (!arguments.positional.empty() && !arguments.named.empty()) fail("format takes positional or named arguments");
  const Value values = arguments.named.empty()
                           ? Value::list(Values(arguments.positional.begin(), arguments.positional.end()), Kind::kTuple)
                           : find_global("dict")({}, arguments);
  return format_percent(to_string(self).as_text(), values);
}

Value string(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return to_string(self);
}

Value safe(const Value& self, const Arguments& arguments) { return string(self, arguments).with_kind(Kind::kMarkup); }

Value forceescape(const Value& self, const Arguments& arguments) {
  return Value::string(escape_html(string(self, arguments).as_text())).with_kind(Kind::kMarkup);
}

Value escape(const Value& self, const Arguments& arguments) {
  return self.is(Kind::kMarkup) ? self : forceescape(self, arguments);
}

Value tojson(const Value& self, const Arguments& arguments) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      arguments.bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = ensure_ascii.flag(), .sort_keys = sort_keys.flag()};
  const Value margin = width ? indentation(*width) : Value();
  if (width) {
    style.indent = margin.as_text();
    style.item_separator = ",";
  }
  const Items pair(separators ? *separators : Value());
  if (separators) {
    if (pair.size() != 2) separators->reject("two separators");
    style.item_separator = pair[0].as_text();
    style.key_separator = pair[1].as_text();
  }
  Text out;
  print_json(out, self, style);
  return Value::string(std::move(out));
}

Value or_default(const Value& self, const Arguments& arguments) {
  const auto [fallback, replaces_false] = arguments.bind("default_value", "boolean");
  const bool keeps = replaces_false.flag() ? self.truth() : self.is_defined();
  return keeps ? self : fallback.value_or(Value::borrowed(""));
}

/// Python allows spaces round a number, a plus sign, and underscores between digits.
template <class Number, class... Base>
std::optional<Number> parse_python_number(std::string_view text, Base... base) {
  Meter::step(text.size() + 8);
  text = strip(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto is_digit_at = [&](size_t at) { return at < text.size() && text[at] >= '0' && text[at] <= '9'; };
  Text digits;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '_' || !is_digit_at(at - 1) || !is_digit_at(at + 1)) digits += text[at];
  }
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  if (end != digits.data() + digits.size() || error == std::errc::invalid_argument) return std::nullopt;
  if (error != std::errc()) fail("the number ", text, " passes the limit of 64 bits");
  return number;
}

std::optional<double> to_real(const Value& value) {
  if (value.is_string()) return parse_python_number<double>(value.as_text());
  if (value.is_number() || !value.is_defined()) return value.as_real();
  return std::nullopt;
}

Value to_float(const Value& self, const Arguments& arguments) {
  const auto [fallback] = arguments.bind("default");
  const std::optional<double> number = to_real(self);
  return number ? Value::real(*number) : fallback.value_or(Value::real(0));
}

Value to_int(const Value& self, const Arguments& arguments) {
  const auto [fallback, radix] = arguments.bind("default", "base");
  if (self.is(Kind::kUnsigned)) return self;
  if (self.is_integral()) return Value::integer(self.as_integer());
  if (self.is_string()) {
    const int64_t base = radix.integer_or(10);
    if (base < 2 || base > 36) fail("int: the base must be from 2 to 36");
    std::string_view text = self.as_text();
    const std::string_view prefix = base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : "";
    if (text.starts_with(prefix)) text.remove_prefix(prefix.size());
    if (const auto number = parse_python_number<int64_t>(text, static_cast<int>(base))) return Value::integer(*number);
  }
  const std::optional<double> number = to_real(self);
  return number && std::isfinite(*number) ? Value::integer(truncate(*number)) : fallback.value_or(Value::integer(0));
}

Value absolute(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return multiply(self, Value::integer(std::signbit(self.as_real()) ? -1 : 1));
}

Value round_number(const Value& self, const Arguments& arguments) {
  const auto [precision, method] = arguments.bind("precision", "method");
  const int64_t digits = precision.integer_or(0);
  const std::string_view direction = method ? method->as_text() : "common";
  const double number = self.as_real(), scale = std::pow(10.0, digits);
  if (direction == "ceil") return Value::real(std::ceil(number * scale) / scale + 0.0);
  if (direction == "floor") return Value::real(std::floor(number * scale) / scale + 0.0);
  if (direction != "common") fail("round: the method must be common, ceil or floor");
  if (digits < 0) fail("round: a negative precision is not implemented");
  if (!self.is(Kind::kFloat)) return to_int(self, {});
  // Printing rounds the exact binary value, as Python does; scaling it first would not.
  return to_float(format_percent("%." + std::to_string(digits) + "f", self), {});
}

constexpr NamedBuiltin kFilters[] = {
    {"abs", absolute},
    {"capitalize", capitalize},
    {"center", center},
    {"d", or_default},
    {"default", or_default},
    {"e", escape},
    {"escape", escape},
    {"float", to_float},
    {"forceescape", forceescape},
    {"format", format},
    {"indent", indent},
    {"int", to_int},
    {"lower", lower},
    {"replace", replace},
    {"round", round_number},
    {"safe", safe},
    {"string", string},
    {"title", title},
    {"tojson", tojson},
    {"trim", trim},
    {"truncate", truncate_text},
    {"upper", upper},
    {"wordcount", wordcount},
};

}  // namespace

Builtin find_filter(std::string_view name) {
  const Builtin filter = find_in(kFilters, name);
  return filter ? filter : find_sequence_filter(name);
}

}  // namespace pintpot::jinja
