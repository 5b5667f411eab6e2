#pragma once

#include "pintpot/json.h"
#include "pintpot/option.h"

namespace pintpot {

/// Every option of these groups under its flag, null if it is unset.
template <class... Groups>
Json values_by_flag(const Groups&... groups) {
  Json values;
  for (const auto& options : {groups.options()...}) {
    for (const AnyOption* option : options) {
      const std::vector<std::string> texts = option->texts();
      values[Message::as_flag(option->name)] = texts.empty()       ? Json()
                                               : texts.size() == 1 ? Json(texts[0])
                                                                   : Json(texts);
    }
  }
  return values;
}

}  // namespace pintpot
