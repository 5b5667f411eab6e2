#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {

/// Throws InputError unless an option that is set lies in [low, high].
template <class T>
void check_range(std::string_view option, const std::optional<T>& value, std::type_identity_t<T> low,
                 std::type_identity_t<T> high) {
  if (value && !(*value >= low && *value <= high)) {
    throw InputError("{} must be from {} to {}, not {}", option, low, high, *value);
  }
}

/// The option's value, or the first of `choices` if it is unset. Throws InputError for any other.
inline std::string_view check_choice(std::string_view option, const std::optional<std::string>& value,
                                     std::initializer_list<std::string_view> choices) {
  for (const std::string_view choice : choices) {
    if (!value || choice == *value) return choice;
  }
  throw InputError("{} {} is not supported; the choices are {}", option, *value, comma_list(choices));
}

}  // namespace pintpot
