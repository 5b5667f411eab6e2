#include "util/json.h"

#include "pintpot/error.h"
#include "util/python_json.h"

namespace pintpot {

Json parse_json(std::string_view text, std::string_view source) {
  // The parser's own callback could check the depth, but it makes a long array of objects quadratic.
  walk_json(text, source, [](JsonPath, const Json&) {});
  return Json::parse(text);
}

Json parse_json(std::istream& stream, std::string_view source, const Json::parser_callback_t& keeps) {
  const auto limit_depth = [&](int depth, Json::parse_event_t event, Json& value) {
    if (depth > kMaxJsonDepth) throw InputError("{}: JSON nests deeper than {} levels", source, kMaxJsonDepth);
    return keeps(depth, event, value);
  };
  try {
    return Json::parse(stream, limit_depth);
  } catch (const Json::exception& error) {
    throw InputError("{}: not valid JSON: {}", source, cause_of(error));
  }
}

Json read_json_object(const Path& path) {
  Json value = reading(path, [&] { return parse_json(as_strict_json(read_file(path)), path.string()); });
  if (!value.is_object())
    throw InputError({.path = path}, "{}: expected a JSON object, found {}", path.string(), value.type_name());
  return value;
}

std::string_view cause_of(const Json::exception& error) {
  const std::string_view text = error.what();
  return text.substr(text.find(']') + 2, 200);
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace pintpot
