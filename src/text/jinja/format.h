#pragma once

#include "text/jinja/arguments.h"

namespace pintpot::jinja {

/// Python's `pattern % values`.
Value format_percent(std::string_view pattern, const Value& values);

/// Python's str.format.
Value format_braces(const Value& pattern, const Arguments& arguments);

/// The number that the whole of `text` spells in plain decimal digits, or -1.
int64_t parse_index(std::string_view text);

}  // namespace pintpot::jinja
