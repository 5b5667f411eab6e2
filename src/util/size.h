#pragma once

#include <concepts>
#include <type_traits>

#include "pintpot/size.h"

namespace pintpot {

template <std::integral T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <std::integral T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <std::integral T>
constexpr T round_down(T value, std::type_identity_t<T> multiple) {
  return value / multiple * multiple;
}

}  // namespace pintpot
