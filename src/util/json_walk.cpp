#include "util/json.h"

#include <algorithm>
#include <vector>

#include "pintpot/error.h"
#include "util/python_json.h"

namespace pintpot {
namespace {

struct Walker {
  std::string_view source;
  const JsonVisitor& visit;
  std::vector<std::string> path;
  size_t longest_string = 0;

  bool show(const Json& value) const {
    visit(path, value);
    return true;
  }
  bool enter(const Json& empty) {
    if (path.size() >= kMaxJsonDepth) throw InputError("{}: JSON nests deeper than {} levels", source, kMaxJsonDepth);
    show(empty);
    path.emplace_back();
    return true;
  }
  bool leave() {
    path.pop_back();
    return true;
  }
  std::string& measure(std::string& text) {
    longest_string = std::max(longest_string, text.size());
    return text;
  }

  bool null() const { return show(nullptr); }
  bool boolean(bool value) const { return show(value); }
  bool number_integer(int64_t value) const { return show(value); }
  bool number_unsigned(uint64_t value) const { return show(value); }
  bool number_float(double value, const std::string&) const { return show(value); }
  bool string(std::string& value) { return show(std::move(measure(value))); }
  bool binary(Json::binary_t&) const { return false; }
  bool start_object(size_t) { return enter(Json::object()); }
  bool start_array(size_t) { return enter(Json::array()); }
  bool end_object() { return leave(); }
  bool end_array() { return leave(); }
  bool key(std::string& name) {
    path.back() = measure(name);
    return true;
  }
  bool parse_error(size_t, const std::string&, const Json::exception& error) const {
    throw InputError("{}: not valid JSON: {}", source, cause_of(error));
  }
};

template <class Input>
uint64_t walk(Input& input, std::string_view source, const JsonVisitor& visit) {
  Walker walker{source, visit};
  Json::sax_parse(input, &walker);
  // The lexer holds a string twice, raw and unescaped, in buffers that grow by doubling.
  return 4 * walker.longest_string;
}

}  // namespace

uint64_t walk_json(std::string_view text, std::string_view source, const JsonVisitor& visit) {
  return walk(text, source, visit);
}

uint64_t walk_json_file(const Path& path, const JsonVisitor& visit) {
  PythonJsonStream file(path);
  return reading(path, [&] { return walk<std::istream>(file, path.string(), visit); });
}

}  // namespace pintpot
