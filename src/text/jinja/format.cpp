#include "text/jinja/format.h"

#include <algorithm>
#include <charconv>

#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"
#include "util/strings.h"

namespace pintpot::jinja {
namespace {

/// A format specification. Both `%` and str.format are parsed into this.
struct Layout {
  std::string_view fill = " ";
  char align = 0;
  char sign = 0;
  size_t width = 0;
  int precision = -1;
  char type = 0;
};

/// Removes and returns the first byte if it is one of `choices`, else 0.
char take_one_of(std::string_view& text, std::string_view choices) {
  if (text.empty() || choices.find(text[0]) == choices.npos) return 0;
  return std::exchange(text, text.substr(1))[0];
}

int take_number(std::string_view& text) {
  int number = 0;
  while (const char digit = take_one_of(text, "0123456789")) {
    number = number * 10 + (digit - '0');
    if (number > 10000) fail("a width or precision passes the limit of 10000");
  }
  return number;
}

void take_sizes(std::string_view& text, Layout& layout) {
  layout.width = take_number(text);
  if (take_one_of(text, ".")) layout.precision = take_number(text);
}

Text format_number(const Value& value, const Layout& layout) {
  const int precision = layout.precision < 0 ? 6 : layout.precision;
  Text text(320 + precision, '\0');  // the largest double has 309 digits
  char* const end = text.data() + text.size();
  const char type = static_cast<char>(layout.type | 0x20);
  const auto notation = type == 'f'   ? std::chars_format::fixed
                        : type == 'e' ? std::chars_format::scientific
                                      : std::chars_format::general;
  const auto written = type == 'd' || type == 'x' || type == 'o'
                           ? std::to_chars(text.data(), end, value.as_integer(),
                                           type == 'd'   ? 10
                                           : type == 'x' ? 16
                                                         : 8)
                           : std::to_chars(text.data(), end, value.as_real(), notation, precision);
  text.resize(written.ptr - text.data());
  Meter::step(text.size());
  return type == layout.type ? text : change_case(text, Case::kUpper);
}

void lay_out(Text& out, const Value& value, const Layout& layout) {
  const bool is_text = !layout.type || layout.type == 's';
  Text body;
  if (is_text) {
    print(body, value);
    if (layout.precision >= 0) body.resize(byte_offset(body, layout.precision));
  } else {
    body = format_number(value, layout);
  }
  if (layout.sign && value.is_number() && layout.type != 's' && !body.starts_with('-')) body.insert(0, 1, layout.sign);
  const size_t padding = layout.width - std::min(layout.width, count_characters(body));
  const char align = layout.align ? layout.align : value.is_number() ? '>' : '<';
  const size_t before = align == '<' ? 0 : align == '^' ? padding / 2 : padding;
  std::string_view rest = body;
  if (const char sign = align == '=' ? take_one_of(rest, "+- ") : '\0') out += sign;
  Meter::step(padding + 4);
  for (size_t i = 0; i < before; ++i) out += layout.fill;
  out += rest;
  for (size_t i = before; i < padding; ++i) out += layout.fill;
}

Value repr(const Value& value) {
  Text text;
  print_repr(text, value);
  return Value::string(std::move(text));
}

/// Moves the text before the next of `marks` to `out`, and returns that mark, or 0 at the end.
char copy_until(Text& out, std::string_view& pattern, std::string_view marks) {
  const size_t run = std::min(pattern.find_first_of(marks), pattern.size());
  Meter::step(run + 1);
  out += pattern.substr(0, run);
  pattern.remove_prefix(run);
  return take_one_of(pattern, marks);
}

std::string_view take_until(std::string_view& pattern, char close) {
  const size_t end = pattern.find(close);
  if (end == pattern.npos) fail("a field of a format is not closed");
  Meter::step(end);
  return std::exchange(pattern, pattern.substr(end + 1)).substr(0, end);
}

Layout take_percent_layout(std::string_view& pattern) {
  Layout layout{.align = '>'};
  bool zeros = false;
  while (const char flag = take_one_of(pattern, "-+ 0")) {
    Meter::step();
    if (flag == '-') layout.align = '<';
    if (flag == '+' || (flag == ' ' && !layout.sign)) layout.sign = flag;
    zeros |= flag == '0';
  }
  take_sizes(pattern, layout);
  layout.type = take_one_of(pattern, "srdixXofFeEgG");
  if (!layout.type) fail("the format %", pattern.substr(0, 1), " is not implemented");
  if (layout.type == 'i') layout.type = 'd';
  if (layout.precision >= 0 && std::string_view("dxXo").find(layout.type) != pattern.npos) {
    fail("a precision for an integer is not implemented");
  }
  if (zeros && layout.align == '>' && layout.type != 's' && layout.type != 'r') {
    layout.fill = "0";
    layout.align = '=';
  }
  return layout;
}

Layout parse_brace_layout(std::string_view spec, const Value& value) {
  Layout layout;
  if (spec.empty()) return layout;
  if (!value.is_string() && !value.is_number()) value.reject("a string or a number");
  std::string_view rest = spec;
  const std::string_view fill = take_first(rest);
  layout.align = take_one_of(rest, "<>^=");
  const bool has_fill = layout.align != 0;
  if (has_fill) {
    layout.fill = fill;
  } else {
    rest = spec;
    layout.align = take_one_of(rest, "<>^=");
  }
  layout.sign = take_one_of(rest, "+ ");
  if (take_one_of(rest, "0") && !has_fill) {
    layout.fill = "0";
    if (!layout.align && value.is_number()) layout.align = '=';
  }
  take_sizes(rest, layout);
  layout.type = take_one_of(rest, value.is_string() ? "s" : "dxXofFeEgG");
  if (!rest.empty() || (value.is_number() && !layout.type && layout.precision >= 0)) {
    fail("the format '", spec, "' is not implemented for ", value.type_name());
  }
  if (value.is_integral() && !layout.type) layout.type = 'd';
  return layout;
}

const Value& find_field(std::string_view name, const Arguments& arguments, size_t& next) {
  const int64_t index = name.empty() ? static_cast<int64_t>(next++) : parse_index(name);
  if (index >= 0 && index < std::ssize(arguments.positional)) return arguments.positional[index];
  for (const auto& [key, value] : arguments.named) {
    if (equal(key, Value::borrowed(name))) return value;
  }
  fail("format has no argument for the field {", name, "}");
}

}  // namespace

int64_t parse_index(std::string_view text) {
  Meter::step(text.size() / 4);
  const auto index = parse_number<uint32_t>(text);
  return index ? int64_t{*index} : -1;
}

Value format_percent(std::string_view pattern, const Value& values) {
  const Items items(values.is(Kind::kTuple) ? values : Value::list({values}));
  size_t next = 0;
  Text out;
  while (copy_until(out, pattern, "%")) {
    if (take_one_of(pattern, "%")) {
      out += '%';
      continue;
    }
    Value value;
    if (take_one_of(pattern, "(")) {
      const std::string_view name = take_until(pattern, ')');
      const Value* found = values.as_dict().find(Value::borrowed(name));
      if (!found) fail("format has no argument named '", name, "'");
      value = *found;
    } else {
      if (next == items.size()) fail("a format has too few arguments");
      value = items[next++];
    }
    Layout layout = take_percent_layout(pattern);
    if (layout.type == 'd' && value.is(Kind::kFloat)) value = Value::integer(truncate(value.as_real()));
    if (layout.type == 'r') {
      value = repr(value);
      layout.type = 's';
    }
    lay_out(out, value, layout);
  }
  const bool may_be_unused = values.is(Kind::kDict) || values.is(Kind::kList) || !values.is_defined();
  if (next < items.size() && !may_be_unused) fail("a format has too many arguments");
  return Value::string(std::move(out));
}

Value format_braces(const Value& pattern, const Arguments& arguments) {
  std::string_view rest = pattern.as_text();
  size_t next = 0;
  Text out;
  while (const char brace = copy_until(out, rest, "{}")) {
    if (take_one_of(rest, {&brace, 1})) {
      out += brace;
      continue;
    }
    if (brace == '}') fail("a format has a single }");
    std::string_view field = take_until(rest, '}');
    const std::string_view name = field.substr(0, field.find_first_of("!:"));
    field.remove_prefix(name.size());
    Value value = find_field(name, arguments, next);
    if (take_one_of(field, "!")) {
      const char conversion = take_one_of(field, "rs");
      if (!conversion) fail("the conversion !", field, " is not implemented");
      value = conversion == 'r' ? repr(value) : to_string(value);
    }
    take_one_of(field, ":");
    lay_out(out, value, parse_brace_layout(field, value));
  }
  return Value::string(std::move(out));
}

}  // namespace pintpot::jinja
