#pragma once

#include <algorithm>
#include <format>
#include <functional>
#include <string>
#include <string_view>

namespace pintpot {

/// "a, b, c", for a message.
template <class Items, class Name = std::identity>
std::string comma_list(Items&& items, Name name = {}) {
  std::string list;
  for (const auto& item : items) list += std::format("{}{}", list.empty() ? "" : ", ", std::invoke(name, item));
  return list;
}

constexpr std::string_view kWhiteSpace = " \t\r\n";

inline std::string_view without_leading_space(std::string_view text, std::string_view space = kWhiteSpace) {
  return text.substr(std::min(text.find_first_not_of(space), text.size()));
}

inline std::string_view without_trailing_space(std::string_view text, std::string_view space = kWhiteSpace) {
  return text.substr(0, text.find_last_not_of(space) + 1);
}

inline std::string_view without_space(std::string_view text, std::string_view space = kWhiteSpace) {
  return without_leading_space(without_trailing_space(text, space), space);
}

/// Whether a byte of UTF-8 is not the first of its character.
inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace pintpot
