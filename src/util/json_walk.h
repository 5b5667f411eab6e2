#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "util/function_ref.h"
#include "util/json.h"

namespace pintpot {

/// The keys from the root down to a value. An array's elements have an empty key.
using JsonPath = std::span<const std::string>;

/// Shows `visit` every value in order without building the document, so in linear time. An object or array appears
/// empty, before its members. Returns the most heap that the walk took. Throws as parse_json does.
uint64_t walk_json(std::string_view text, std::string_view source, FunctionRef<void(JsonPath, const Json&)> visit);

/// Like walk_json, for a file, which is never held in memory.
uint64_t walk_json_file(const Path& path, FunctionRef<void(JsonPath, const Json&)> visit);

}  // namespace pintpot
