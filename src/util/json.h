#pragma once

#include "os/file.h"
#include "pintpot/json.h"

namespace pintpot {

/// parse_json(), holding only the parts that `keeps` accepts.
Json parse_json(std::istream& stream, std::string_view source, const Json::parser_callback_t& keeps);

/// Reads a small file that holds one JSON object.
Json read_json_object(const Path& path);

/// walk_json() for a file, which is never held in memory.
uint64_t walk_json_file(const Path& path, const JsonVisitor& visit);

/// The library's description of a fault, without the identifier that it puts in front.
std::string_view cause_of(const Json::exception& error);

}  // namespace pintpot
