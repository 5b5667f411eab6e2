#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/format.h"
#include "text/jinja/strings.h"
#include "util/strings.h"

namespace pintpot::jinja {
namespace {

enum Side { kLeft = 1, kRight = 2, kBoth = 3 };

/// Markup stays markup.
Value derive(const Value& self, Text text) { return Value::string(std::move(text)).with_kind(self.kind()); }

template <Side kSide>
std::string_view take(std::string_view& text) {
  return kSide == kLeft ? take_first(text) : take_last(text);
}

template <Side kSide, class Predicate>
std::string_view drop_while(std::string_view text, const Predicate& predicate) {
  for (auto rest = text; !rest.empty() && predicate(take<kSide>(rest));) text = rest;
  return text;
}

bool is_blank(std::string_view character) { return is_space(code_point(character)); }

template <Side kSide>
Value strip_sides(const Value& self, const Arguments& arguments) {
  const Argument chars = arguments.bind("chars")[0];
  const auto is_stripped = [&](std::string_view character) {
    return chars ? find_first(chars->as_text(), character) != kNowhere : is_blank(character);
  };
  std::string_view text = self.as_text();
  if (kSide & kLeft) text = drop_while<kLeft>(text, is_stripped);
  if (kSide & kRight) text = drop_while<kRight>(text, is_stripped);
  return self.substring(text);
}

template <Side kSide>
size_t search(std::string_view text, std::string_view part) {
  return kSide == kLeft ? find_first(text, part) : find_last(text, part);
}

template <Side kSide>
void split_at_spaces(Values& parts, const Value& self, int64_t splits) {
  for (auto text = self.as_text(); !(text = drop_while<kSide>(text, is_blank)).empty(); --splits) {
    if (splits == 0) return parts.push_back(self.substring(text));
    const auto rest = drop_while<kSide>(text, [](std::string_view character) { return !is_blank(character); });
    parts.push_back(self.substring(text.substr(kSide == kLeft ? 0 : rest.size(), text.size() - rest.size())));
    text = rest;
  }
}

template <Side kSide>
void split_at(Values& parts, const Value& self, std::string_view separator, int64_t splits) {
  if (separator.empty()) fail("a separator cannot be empty");
  std::string_view text = self.as_text();
  for (size_t at = 0; splits != 0 && (at = search<kSide>(text, separator)) != kNowhere; --splits) {
    const std::string_view before = text.substr(0, at), after = text.substr(at + separator.size());
    parts.push_back(self.substring(kSide == kLeft ? before : after));
    text = kSide == kLeft ? after : before;
  }
  parts.push_back(self.substring(text));
}

template <Side kSide>
Value split(const Value& self, const Arguments& arguments) {
  const auto [separator, most] = arguments.bind("sep", "maxsplit");
  const int64_t splits = std::max<int64_t>(most.integer_or(-1), -1);
  Values parts;
  if (separator) {
    split_at<kSide>(parts, self, separator->as_text(), splits);
  } else {
    split_at_spaces<kSide>(parts, self, splits);
  }
  if (kSide == kRight) std::ranges::reverse(parts);
  return Value::list(std::move(parts));
}

template <Side kSide>
Value partition(const Value& self, const Arguments& arguments) {
  const auto [separator] = arguments.bind("sep");
  Values parts;
  split_at<kSide>(parts, self, separator->as_text(), 1);
  if (parts.size() == 2) parts.insert(parts.begin() + 1, *separator);
  parts.resize(3, Value::borrowed(""));
  if (kSide == kRight) std::ranges::reverse(parts);
  return Value::list(std::move(parts), Kind::kTuple);
}

Value splitlines(const Value& self, const Arguments& arguments) {
  const bool keeps_ends = arguments.bind("keepends")[0].flag();
  const auto is_in_line = [](std::string_view character) {
    return std::u32string_view(U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029").find(code_point(character)) == kNowhere;
  };
  Values lines;
  for (std::string_view text = self.as_text(); !text.empty();) {
    std::string_view rest = drop_while<kLeft>(text, is_in_line);
    const size_t length = text.size() - rest.size();
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : byte_offset(rest, 1));
    lines.push_back(self.substring(text.substr(0, keeps_ends ? text.size() - rest.size() : length)));
    text = rest;
  }
  return Value::list(std::move(lines));
}

/// The part of the string that a search covers.
std::string_view window(const Value& self, const Argument& start, const Argument& end) {
  return get_slice(self, start.value_or(Value::none()), end.value_or(Value::none()), Value::none()).as_text();
}

template <Side kSide>
bool has_affix(std::string_view text, std::string_view affix) {
  Meter::scan(affix.size());
  return kSide == kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value tests_affix(const Value& self, const Arguments& arguments) {
  const auto [affix, start, end] = arguments.bind("prefix", "start", "end");
  const std::string_view text = window(self, start, end);
  if (!affix->is(Kind::kTuple)) return Value::boolean(has_affix<kSide>(text, affix->as_text()));
  for (const Value choice : Items(*affix)) {
    if (has_affix<kSide>(text, choice.as_text())) return Value::boolean(true);
  }
  return Value::boolean(false);
}

template <Side kSide>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const std::string_view text = self.as_text(), affix = arguments.bind("prefix")[0]->as_text();
  if (!has_affix<kSide>(text, affix)) return self;
  return self.substring(text.substr(kSide == kLeft ? affix.size() : 0, text.size() - affix.size()));
}

template <Side kSide, bool kMustExist>
Value find(const Value& self, const Arguments& arguments) {
  const auto [part, start, end] = arguments.bind("sub", "start", "end");
  const std::string_view text = window(self, start, end);
  const size_t at = search<kSide>(text, part->as_text());
  const std::string_view whole = self.as_text();
  if (at != kNowhere) {
    return Value::unsigned_integer(count_characters(whole.substr(0, text.data() - whole.data() + at)));
  }
  if (kMustExist) fail("index: the string has no such part");
  return Value::integer(-1);
}

Value count_text(const Value& self, const Arguments& arguments) {
  const auto [sub, start, end] = arguments.bind("sub", "start", "end");
  const std::string_view text = window(self, start, end), part = sub->as_text();
  if (part.empty()) return Value::unsigned_integer(count_characters(text) + 1);
  int64_t matches = 0;
  for (size_t at = 0; (at = find_first(text, part, at)) != kNowhere; at += part.size()) ++matches;
  return Value::integer(matches);
}

Value replace_text(const Value& self, const Arguments& arguments) {
  const auto [old_part, new_part, most] = arguments.bind("old", "new", "count");
  const std::string_view from = old_part->as_text(), to = new_part->as_text();
  std::string_view text = self.as_text();
  Text out;
  size_t at = find_first(text, from);
  if (at == kNowhere) return self;
  for (auto left = static_cast<uint64_t>(most.integer_or(-1)); left > 0 && at != kNowhere; --left) {
    Meter::step(2);
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
    if (from.empty() && text.empty()) break;
    at = from.empty() ? byte_offset(text, 1) : find_first(text, from);
  }
  out += text;
  return derive(self, std::move(out));
}

Value join_text(const Value& self, const Arguments& arguments) {
  const auto [parts] = arguments.bind("iterable");
  Text out;
  for (std::string_view separator; const Value part : Items(*parts)) {
    out.append(std::exchange(separator, self.as_text())).append(part.as_text());
  }
  return derive(self, std::move(out));
}

template <Case kCase>
Value recase(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return derive(self, change_case(self.as_text(), kCase));
}

template <bool (*... kClasses)(int32_t)>
Value consists_of(const Value& self, const Arguments& arguments) {
  arguments.bind();
  const auto belongs = [](std::string_view character) { return (kClasses(code_point(character)) || ...); };
  return Value::boolean(self.truth() && drop_while<kLeft>(self.as_text(), belongs).empty());
}

template <bool (*kWanted)(int32_t), bool (*kUnwanted)(int32_t)>
Value has_only_case(const Value& self, const Arguments& arguments) {
  arguments.bind();
  bool found = false;
  for (std::string_view text = self.as_text(); !text.empty();) {
    const int32_t code = code_point(take_first(text));
    if (kUnwanted(code)) return Value::boolean(false);
    found |= kWanted(code);
  }
  return Value::boolean(found);
}

size_t missing_width(const Value& self, const Argument& width) {
  const int64_t length = static_cast<int64_t>(self.length());
  return std::max(width->as_integer(), length) - length;
}

/// Aligns the text to `kSide`, or centers it.
template <Side kSide>
Value justify(const Value& self, const Arguments& arguments) {
  const auto [width, character] = arguments.bind("width", "fillchar");
  const Value fill = character.value_or(Value::borrowed(" "));
  if (count_characters(fill.as_text()) != 1) fail("the fill must be one character");
  const size_t padding = missing_width(self, width);
  const size_t before = kSide == kLeft    ? 0
                        : kSide == kRight ? padding
                                          : padding / 2 + (padding & width->as_integer() & 1);
  Meter::step(padding);
  Text out;
  for (size_t i = 0; i <= padding; ++i) out += i == before ? self.as_text() : fill.as_text();
  return derive(self, std::move(out));
}

Value zfill(const Value& self, const Arguments& arguments) {
  const size_t padding = missing_width(self, arguments.bind("width")[0]);
  Meter::step(padding);
  Text out(self.as_text());
  out.insert(out.starts_with('-') || out.starts_with('+') ? 1 : 0, padding, '0');
  return derive(self, std::move(out));
}

constexpr NamedBuiltin kMethods[] = {
    {"split", split<kLeft>},
    {"rsplit", split<kRight>},
    {"strip", strip_sides<kBoth>},
    {"lstrip", strip_sides<kLeft>},
    {"rstrip", strip_sides<kRight>},
    {"startswith", tests_affix<kLeft>},
    {"endswith", tests_affix<kRight>},
    {"replace", replace_text},
    {"format", format_braces},
    {"join", join_text},
    {"lower", recase<Case::kLower>},
    {"upper", recase<Case::kUpper>},
    {"capitalize", recase<Case::kCapitalized>},
    {"title", recase<Case::kTitle>},
    {"splitlines", splitlines},
    {"partition", partition<kLeft>},
    {"rpartition", partition<kRight>},
    {"removeprefix", remove_affix<kLeft>},
    {"removesuffix", remove_affix<kRight>},
    {"find", find<kLeft, false>},
    {"rfind", find<kRight, false>},
    {"index", find<kLeft, true>},
    {"rindex", find<kRight, true>},
    {"count", count_text},
    {"ljust", justify<kLeft>},
    {"rjust", justify<kRight>},
    {"center", justify<kBoth>},
    {"zfill", zfill},
    {"isspace", consists_of<is_space>},
    {"isalpha", consists_of<is_letter>},
    {"isalnum", consists_of<is_letter, is_numeric>},
    {"isdigit", consists_of<is_digit>},
    {"isdecimal", consists_of<is_digit>},
    {"islower", has_only_case<is_lower, is_upper>},
    {"isupper", has_only_case<is_upper, is_lower>},
};

}  // namespace

Builtin find_string_method(std::string_view name) { return find_in(kMethods, name); }

}  // namespace pintpot::jinja
