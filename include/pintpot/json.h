#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>

namespace pintpot {

/// Keeps keys in order, as Python does. Finding a key is linear, so read large objects with walk_json().
using Json = nlohmann::ordered_json;

constexpr int kMaxJsonDepth = 128;

/// Throws InputError, starting with `source`, for text that is not JSON or nests deeper than kMaxJsonDepth.
Json parse_json(std::string_view text, std::string_view source);

/// Bytes that are not UTF-8 become U+FFFD. A negative indent gives one line.
std::string dump_json(const Json& value, int indent = -1);

/// The keys from the root down to a value. An array's elements have an empty key.
using JsonPath = std::span<const std::string>;
using JsonVisitor = std::function<void(JsonPath, const Json&)>;

/// Shows `visit` every value in order without building the document, so in linear time. An object or array appears
/// empty, before its members. Returns the most heap that the walk took. Throws as parse_json does.
uint64_t walk_json(std::string_view text, std::string_view source, const JsonVisitor& visit);

}  // namespace pintpot
