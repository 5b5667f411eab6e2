#pragma once

#include "pintpot/strings.h"

namespace pintpot {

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

}  // namespace pintpot
