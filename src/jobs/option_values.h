#pragma once

#include <algorithm>
#include <format>

#include "util/json.h"

namespace pintpot {

/// Every option of these groups under its flag, null if it is unset.
template <class... Groups>
Json values_by_flag(Groups... groups) {
  Json values;
  const auto add = [&]<class Field>(std::string_view names, const Field& field, std::string_view /*help*/) {
    std::string flag = std::format("--{}", names.substr(0, names.find(',')));
    std::ranges::replace(flag, '_', '-');
    if constexpr (requires { field.has_value(); }) {
      values[flag] = field ? Json(*field) : Json();
    } else {
      values[flag] = field;
    }
  };
  (groups.declare(add), ...);
  return values;
}

}  // namespace pintpot
