#pragma once

#include "pintpot/strings.h"

namespace pintpot {

constexpr size_t kNowhere = std::string_view::npos;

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

}  // namespace pintpot
