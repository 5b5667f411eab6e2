#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "util/strings.h"

namespace pintpot::tokenizing {

constexpr std::string_view kReplacementCharacter = "\uFFFD";
/// How SentencePiece spells a space.
constexpr std::string_view kSpaceMark = "\u2581";

bool is_utf8(std::string_view bytes);
/// Throws InputError, with the offset of the first bad byte.
void require_utf8(std::string_view text);

/// Moves `bytes` to `text`, with U+FFFD for what is not UTF-8. An unfinished last character stays in `bytes`.
void drain_utf8(std::string& bytes, std::string& text);

void append_character(char32_t code, std::string& text);

struct CodeRange {
  char32_t first, last;
};

/// `ranges` are in order.
inline bool is_within(std::span<const CodeRange> ranges, char32_t code) {
  const auto range = std::ranges::lower_bound(ranges, code, {}, &CodeRange::last);
  return range != ranges.end() && range->first <= code;
}

// The rest take valid UTF-8.

struct Character {
  char32_t code;
  uint32_t size;
};

inline Character character_at(std::string_view text, size_t offset) {
  const uint8_t lead = text[offset];
  if (lead < 0x80) return {lead, 1};
  const uint32_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  char32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) code = code << 6 | (text[offset + i] & 0x3F);
  return {code, size};
}

inline Character character_before(std::string_view text, size_t end) {
  size_t start = end - 1;
  while (is_continuation(text[start])) --start;
  return character_at(text, start);
}

/// Unicode's White_Space property.
bool is_space(char32_t code);
/// Where the white space that starts at `offset` ends.
size_t skip_spaces(std::string_view text, size_t offset);
std::string_view trim_trailing_spaces(std::string_view text);

}  // namespace pintpot::tokenizing
