#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "os/file.h"

namespace pintpot {

/// Keeps keys in order, as Python does. Finding a key is linear, so read large objects with a SAX handler.
using Json = nlohmann::ordered_json;

constexpr int kMaxJsonDepth = 128;

/// Throws InputError, starting with `source`, for text that is not JSON or nests deeper than kMaxJsonDepth.
Json parse_json(std::string_view text, std::string_view source);

/// Parses a stream, and holds only the parts that `keeps` accepts.
Json parse_json(std::istream& stream, std::string_view source, const Json::parser_callback_t& keeps);

/// A small file that holds one object.
Json read_json_object(const Path& path);

/// Bytes that are not UTF-8 become U+FFFD. A negative indent gives one line.
std::string dump_json(const Json& value, int indent = -1);

}  // namespace pintpot
