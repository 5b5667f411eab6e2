#pragma once

#include <string_view>
#include <vector>

#include "pintpot/session.h"
#include "util/json.h"

namespace pintpot {

/// Parses calls such as `f(a=1, b='x')`, one after another or in a list. Their arguments have names, and are literals
/// of Python or of JSON. Returns none unless all of the text is well formed.
std::vector<ToolCall> read_python_calls(std::string_view text);

/// Parses one such literal. Returns nothing unless that is all of the text.
std::optional<Json> read_python_literal(std::string_view text);

}  // namespace pintpot
