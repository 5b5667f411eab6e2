#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include "pintpot/error.h"

namespace pintpot::tokenizing {
namespace {

struct Sequence {
  size_t size;  ///< Of the character, or of as much as could have begun one.
  enum { kWhole, kUnfinished, kInvalid } state;
};

// utf8proc reports only that a sequence is bad. How far it was good decides how many U+FFFD replace it.
Sequence first_sequence(std::string_view bytes) {
  const uint8_t lead = bytes[0];
  if (lead < 0x80) return {1, Sequence::kWhole};
  if (lead < 0xC2 || lead > 0xF4) return {1, Sequence::kInvalid};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  const uint8_t least_second = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const uint8_t most_second = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < size; ++i) {
    if (i == bytes.size()) return {i, Sequence::kUnfinished};
    const uint8_t byte = bytes[i];
    const bool fits = i == 1 ? byte >= least_second && byte <= most_second : is_continuation(bytes[i]);
    if (!fits) return {i, Sequence::kInvalid};
  }
  return {size, Sequence::kWhole};
}

size_t valid_utf8_bytes(std::string_view bytes) {
  size_t offset = 0;
  while (offset < bytes.size()) {
    const Sequence next = first_sequence(bytes.substr(offset));
    if (next.state != Sequence::kWhole) break;
    offset += next.size;
  }
  return offset;
}

}  // namespace

bool is_utf8(std::string_view bytes) { return valid_utf8_bytes(bytes) == bytes.size(); }

void require_utf8(std::string_view text) {
  const size_t valid = valid_utf8_bytes(text);
  if (valid < text.size()) throw InputError("the text is not UTF-8 at byte {}", valid);
}

void drain_utf8(std::string& bytes, std::string& text) {
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const Sequence next = first_sequence(rest);
    if (next.state == Sequence::kUnfinished) break;
    text += next.state == Sequence::kWhole ? rest.substr(0, next.size) : kReplacementCharacter;
    rest.remove_prefix(next.size);
  }
  bytes.erase(0, bytes.size() - rest.size());
}

void append_character(char32_t code, std::string& text) {
  utf8proc_uint8_t bytes[4];
  text.append(reinterpret_cast<const char*>(bytes), utf8proc_encode_char(code, bytes));
}

bool is_space(char32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

size_t skip_spaces(std::string_view text, size_t offset) {
  while (offset < text.size()) {
    const Character next = character_at(text, offset);
    if (!is_space(next.code)) break;
    offset += next.size;
  }
  return offset;
}

std::string_view trim_trailing_spaces(std::string_view text) {
  while (!text.empty()) {
    const Character last = character_before(text, text.size());
    if (!is_space(last.code)) break;
    text.remove_suffix(last.size);
  }
  return text;
}

}  // namespace pintpot::tokenizing
