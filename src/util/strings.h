#pragma once

#include <charconv>
#include <optional>

#include "pintpot/strings.h"

namespace pintpot {

constexpr size_t kNowhere = std::string_view::npos;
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

/// Whether `text` holds nothing but ASCII letters, digits and the characters in `also`.
inline bool is_alphanumeric(std::string_view text, std::string_view also = "") {
  return std::ranges::all_of(text, [&](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
           also.find(c) != std::string_view::npos;
  });
}

inline bool is_hexadecimal(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// The number that the whole of `text` spells, if it fits in T. `base` is optional, and only for integers.
template <class T, class... Base>
std::optional<T> parse_number(std::string_view text, Base... base) {
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base...);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

}  // namespace pintpot
