#pragma once

#include <algorithm>
#include <format>
#include <functional>
#include <string>
#include <string_view>

// Helpers for text that the front ends share with the engine.
namespace pintpot {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

inline char ascii_lower_char(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

inline std::string ascii_lower(std::string text) {
  for (char& c : text) c = ascii_lower_char(c);
  return text;
}

/// Whether a byte of UTF-8 is not the first of its character.
inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

/// The start of untrusted text, made safe for a message: control characters become spaces.
inline std::string excerpt(std::string_view text) {
  std::string shown(text.substr(0, 200));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return shown;
}

/// "a, b, c", for a message.
template <class Items, class Name = std::identity>
std::string comma_list(Items&& items, Name name = {}) {
  std::string list;
  for (const auto& item : items) list += std::format("{}{}", list.empty() ? "" : ", ", std::invoke(name, item));
  return list;
}

/// The Levenshtein distance, ignoring letter case and treating `-` as `_`.
size_t edit_distance(std::string_view a, std::string_view b);

/// Replaces each %XX in a URL with its byte.
std::string percent_decode(std::string_view text);

}  // namespace pintpot
