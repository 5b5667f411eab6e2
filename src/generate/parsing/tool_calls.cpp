#include "generate/parsing/tool_calls.h"

#include "generate/parsing/python_calls.h"
#include "util/strings.h"

namespace pintpot {
namespace {

std::optional<Json> json_in(std::string_view text) {
  try {
    return parse_json(text, "");
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// The member `key`, or null if it is absent or `object` is not an object.
const Json& member_of(const Json& object, const char* key) {
  static const Json nothing;
  const auto found = object.find(key);
  return found == object.end() ? nothing : *found;
}

/// Takes `prefix` and any space before it off the text, if it is there.
bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (prefix.empty()) return true;
  if (!without_leading_space(text).starts_with(prefix)) return false;
  text = without_leading_space(text).substr(prefix.size());
  return true;
}

/// Takes off and returns what comes before `end`.
std::optional<std::string_view> take_until(std::string_view& text, std::string_view end) {
  const size_t at = text.find(end);
  if (at == std::string_view::npos) return std::nullopt;
  return std::exchange(text, text.substr(at + end.size())).substr(0, at);
}

std::vector<ToolCall> call_with(std::string_view name, const Json& arguments) {
  name = without_space(name);
  if (name.empty() || name.find_first_of(kWhiteSpace) != std::string_view::npos || !arguments.is_object()) return {};
  return {{std::string(name), dump_json(arguments)}};
}

/// Parses one object, a list of objects, or several between semicolons, as Llama writes them. Empty for other text.
Json objects_in(std::string_view text) {
  Json list = Json::array();
  for (size_t at = text.find("};"); at != std::string_view::npos;) {
    if (std::optional<Json> first = json_in(text.substr(0, at + 1))) {
      list.push_back(*std::move(first));
      text.remove_prefix(std::exchange(at, 0) + 2);
    }
    at = text.find("};", at + 1);
  }
  std::optional<Json> last = json_in(text);
  if (!last) return Json::array();
  if (last->is_array() && list.empty()) return *std::move(last);
  list.push_back(*std::move(last));
  return list;
}

/// Each call is {"name": ..., "arguments": ...}. Llama says "parameters".
std::vector<ToolCall> read_json_calls(std::string_view text) {
  const Json list = objects_in(text);
  std::vector<ToolCall> calls;
  for (const Json& item : list) {
    const Json& name = member_of(item, "name");
    if (!name.is_string()) return {};
    Json arguments = member_of(item, item.contains("parameters") ? "parameters" : "arguments");
    if (arguments.is_string()) arguments = json_in(arguments.get<std::string>()).value_or(false);
    if (arguments.is_null() && item.size() == 1) arguments = Json::object();
    const std::vector<ToolCall> call = call_with(name.get<std::string>(), arguments);
    if (call.empty()) return {};
    calls.push_back(call.front());
  }
  return calls;
}

/// Gemma writes keys bare, and text between marks of its own, with no escapes.
std::string gemma_as_json(std::string_view text) {
  const std::string_view quote = text.find("<|\"|>") < text.find("<escape>") ? "<|\"|>" : "<escape>";
  std::string json;
  while (!text.empty()) {
    if (take_prefix(text, quote)) {
      const auto quoted = take_until(text, quote);
      if (!quoted) return "";
      json += dump_json(*quoted);
      continue;
    }
    const size_t end = std::min(text.find_first_of("{}[],:"), text.size() - 1);
    const std::string_view word = without_space(text.substr(0, end));
    json += text[end] == ':' && !word.empty() ? dump_json(word) : std::string(word == "None" ? "null" : word);
    json += text[end];
    text.remove_prefix(end + 1);
  }
  return json;
}

/// Whether `text` starts with `start`, white space aside. Nothing if it ends too soon to tell.
std::optional<bool> starts_loosely(std::string_view text, std::string_view start) {
  for (const char wanted : start) {
    text = without_leading_space(text);
    if (text.empty()) return std::nullopt;
    if (text.front() != wanted) return false;
    text.remove_prefix(1);
  }
  return true;
}

bool may_be_text(const Json& schema) {
  const Json& type = member_of(schema, "type");
  const Json& choices = member_of(schema, schema.contains("oneOf") ? "oneOf" : "anyOf");
  const Json& values = member_of(schema, "enum");
  if (values.is_array() && !values.empty() && std::ranges::all_of(values, &Json::is_string)) return true;
  return std::ranges::count(type, "string") > 0 || (choices.is_array() && std::ranges::any_of(choices, may_be_text));
}

}  // namespace

Toolbox::Toolbox(const Json& tools) {
  for (const Json& tool : tools) {
    const Json& function = tool.contains("function") ? tool["function"] : tool;
    const Json& name = member_of(function, "name");
    if (!name.is_string()) throw InputError("a tool has no name");
    auto& texts = text_parameters_[name.get<std::string>()];
    for (const auto& [key, schema] : member_of(member_of(function, "parameters"), "properties").items()) {
      if (may_be_text(schema)) texts.insert(key);
    }
  }
}

std::optional<bool> Toolbox::opens_bare_call(std::string_view text) const {
  std::optional<bool> verdict = false;
  const auto opens = [&](std::string_view start) {
    const std::optional<bool> matches = starts_loosely(text, start);
    if (!matches) verdict.reset();
    return matches.value_or(false);
  };
  // Llama and Phi.
  for (const char* start :
       {R"({"name":)", R"({"type":"function",)", R"([{"name":)", R"(functools[{"name":)", "<function="}) {
    if (opens(start)) return true;
  }
  // GLM, and the small Llamas.
  for (const auto& [name, _] : text_parameters_) {
    if (opens(name + "{") || opens("[" + name + "(")) return true;
  }
  return verdict;
}

std::vector<ToolCall> Toolbox::read_arguments(std::string_view name, std::string_view arguments) {
  return call_with(name, json_in(arguments).value_or(Json()));
}

std::vector<ToolCall> Toolbox::read_tagged(std::string_view name, std::string_view text, const Tags& tags) const {
  const auto function = text_parameters_.find(without_space(name));
  Json arguments = Json::object();
  while (take_prefix(text, tags.before_key)) {
    const auto key = take_until(text, tags.after_key);
    auto value = key && take_prefix(text, tags.before_value) ? take_until(text, tags.after_value) : std::nullopt;
    if (!value) return {};
    // Without a tag before it, a value has lines of its own.
    if (tags.before_value.empty() && value->starts_with('\n')) value->remove_prefix(1);
    if (tags.before_value.empty() && value->ends_with('\n')) value->remove_suffix(1);
    const bool is_text = function != text_parameters_.end() && function->second.contains(*key);
    // Some templates print values as Python does.
    arguments[std::string(*key)] = is_text ? Json(*value) : read_python_literal(*value).value_or(Json(*value));
  }
  return without_space(text).empty() ? call_with(name, arguments) : std::vector<ToolCall>();
}

std::vector<ToolCall> Toolbox::read(std::string_view text) const {
  text = without_space(text);
  if (auto calls = read_python_calls(text); !calls.empty()) return calls;
  if (text.starts_with("functools[")) take_prefix(text, "functools");
  if (text.starts_with('{') || text.starts_with('[')) return read_json_calls(text);
  if (take_prefix(text, "<function=")) {  // Qwen3-Coder and Qwen3.5
    const auto name = take_until(text, ">");
    constexpr std::string_view kEnd = "</function>";
    if (!name || !text.ends_with(kEnd)) return {};
    text.remove_suffix(kEnd.size());
    if (without_leading_space(text).starts_with('{')) return read_arguments(*name, text);  // Llama 3.1
    return read_tagged(*name, text, {"<parameter=", ">", "", "</parameter>"});
  }
  const size_t name_end = std::min(text.find_first_of("{[<"), text.size());
  std::string_view name = text.substr(0, name_end);
  std::string_view rest = text.substr(name_end);
  if (take_prefix(name, "call:")) return read_arguments(name, gemma_as_json(rest));
  if (rest.starts_with('[') && take_until(rest, "[ARGS]")) return read_arguments(name, rest);  // Mistral
  if (!has(without_space(name))) return {};
  if (rest.starts_with('{')) return read_arguments(name, rest);                                // GLM-4
  return read_tagged(name, rest, {"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"});  // Later GLMs
}

}  // namespace pintpot
