#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "util/strings.h"

namespace pintpot::jinja {
namespace {

bool is_in(int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return first <= category && category <= last;
}

bool is_cased(int32_t code) { return is_in(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }

void append_lower(Text& out, int32_t code, bool ends_word) {
  if (code == U'İ') {
    out += "i\u0307";
  } else {
    append_code_point(out, code == U'Σ' && ends_word ? U'ς' : utf8proc_tolower(code));
  }
}

void append_upper(Text& out, int32_t code, bool title) {
  // The letters whose capital is several letters, such as ß and ligatures, fold to those letters.
  std::array<int32_t, 4> folded{};
  const auto count =
      is_upper(code) ? 1 : utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2) return append_code_point(out, title ? utf8proc_totitle(code) : utf8proc_toupper(code));
  for (int i = 0; i < count; ++i) append_code_point(out, title && i > 0 ? folded[i] : utf8proc_toupper(folded[i]));
}

bool matches_at(std::string_view text, size_t at, std::string_view part) {
  Meter::scan(part.size() + 32);
  return text.substr(at).starts_with(part);
}

}  // namespace

std::string_view take_first(std::string_view& text) {
  Meter::step();
  size_t size = 1;
  while (size < text.size() && is_continuation(text[size])) ++size;
  const std::string_view character = text.substr(0, size);
  text.remove_prefix(size);
  return character;
}

std::string_view take_last(std::string_view& text) {
  Meter::step();
  size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  const std::string_view character = text.substr(start);
  text.remove_suffix(character.size());
  return character;
}

int32_t code_point(std::string_view character) {
  int32_t code = -1;
  const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(character.data()), std::ssize(character), &code);
  return size == std::ssize(character) ? code : -1;
}

void append_code_point(Text& out, int32_t code) {
  if (!utf8proc_codepoint_valid(code)) fail("a string holds something that is not a Unicode character");
  std::array<uint8_t, 4> bytes{};
  out.append(reinterpret_cast<const char*>(bytes.data()), utf8proc_encode_char(code, bytes.data()));
}

void append_escaped_code_point(Text& out, int32_t code) {
  out += code < 0x100 ? "\\x" : code < 0x10000 ? "\\u" : "\\U";
  append_hex(out, code, code < 0x100 ? 2 : code < 0x10000 ? 4 : 8);
}

void append_hex(Text& out, uint32_t number, int digits) {
  while (digits-- > 0) out += "0123456789abcdef"[number >> (4 * digits) & 15];
}

size_t count_characters(std::string_view text) {
  Meter::step(text.size() / 8);
  return text.size() - std::ranges::count_if(text, is_continuation);
}

size_t byte_offset(std::string_view text, int64_t index) {
  Meter::step(std::min<uint64_t>(index < 0 ? -(index + 1) : index, text.size()) / 4);
  size_t at = index < 0 ? text.size() : 0;
  for (; index < 0 && at > 0; index += !is_continuation(text[at])) --at;
  for (; index > 0 && at < text.size(); index -= at == text.size() || !is_continuation(text[at])) ++at;
  return at;
}

size_t find_first(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from <= text.size() ? from : text.npos;
  size_t at = text.find(part[0], from);
  while (at != text.npos && !matches_at(text, at, part)) at = text.find(part[0], at + 1);
  Meter::scan(std::min(at, text.size()) - std::min(from, text.size()));
  return at;
}

size_t find_last(std::string_view text, std::string_view part) {
  size_t at = text.size();
  while (at != text.npos && !matches_at(text, at, part)) --at;
  return at;
}

bool is_space(int32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 || is_in(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}
bool is_letter(int32_t code) { return is_in(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_digit(int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }
bool is_numeric(int32_t code) { return is_in(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }
bool is_upper(int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LU; }
bool is_lower(int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LL; }
bool is_printable(int32_t code) { return code == ' ' || is_in(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO); }

std::string_view strip_left(std::string_view text) {
  for (auto rest = text; !rest.empty() && is_space(code_point(take_first(rest)));) text = rest;
  return text;
}

std::string_view strip_right(std::string_view text) {
  for (auto rest = text; !rest.empty() && is_space(code_point(take_last(rest)));) text = rest;
  return text;
}

Text change_case(std::string_view text, Case target) {
  Text out;
  out.reserve(text.size());
  for (bool in_word = false; !text.empty();) {
    Meter::step(2);
    const int32_t code = code_point(take_first(text));
    if (target == Case::kUpper) {
      append_upper(out, code, false);
    } else if (target == Case::kTitle ? !in_word : target == Case::kCapitalized && out.empty()) {
      append_upper(out, code, true);
    } else {
      append_lower(out, code, in_word && !is_cased(code_point(text.substr(0, byte_offset(text, 1)))));
    }
    in_word = is_cased(code);
  }
  return out;
}

Text escape_html(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>'\"";
  constexpr std::array kEntities{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  Meter::step(text.size());
  Text out;
  for (const char byte : text) {
    const size_t special = kSpecial.find(byte);
    out += special == kSpecial.npos ? std::string_view(&byte, 1) : kEntities[special];
  }
  return out;
}

}  // namespace pintpot::jinja
