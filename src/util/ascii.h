#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace pintpot {

constexpr size_t kNowhere = std::string_view::npos;

inline std::string ascii_lower(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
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

/// The start of untrusted text, fit for a message: control characters become spaces.
inline std::string excerpt(std::string_view text) {
  std::string shown(text.substr(0, 200));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return shown;
}

}  // namespace pintpot
