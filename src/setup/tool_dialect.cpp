#include "setup/tool_dialect.h"

#include <charconv>

#include "models/family.h"
#include "pintpot/error.h"
#include "util/strings.h"

namespace pintpot {
namespace {

constexpr std::string_view kTracer = "zqxtracer";

/// A unique marker that can be found again in what a template renders.
std::string tracer(size_t number) { return std::format("{}{}z", kTracer, number); }

bool shows(const std::optional<std::string>& rendered, std::string_view text) {
  return rendered && rendered->find(text) != std::string::npos;
}

Json turn(const char* role, Json content) { return {{"role", role}, {"content", std::move(content)}}; }

/// The member `key`, or null if it is absent or `object` is not an object.
const Json& field_of(const Json& object, const char* key) {
  static const Json nothing;
  const auto found = object.find(key);
  return found == object.end() ? nothing : *found;
}

/// Tools and calls may be wrapped as {"function": ...}.
auto& unwrapped(auto& item) { return field_of(item, "function").is_object() ? item["function"] : item; }

bool has_list(const Json& object, const char* key) {
  return field_of(object, key).is_array() && !field_of(object, key).empty();
}

/// JSON with the spaces that Python's json.dumps() writes, as in the models' training data.
std::string spaced_json(const Json& value) {
  if (value.is_primitive()) return dump_json(value);
  std::string inner;
  for (const auto& item : value.items()) {
    inner += (inner.empty() ? "" : ", ") + (value.is_object() ? dump_json(item.key()) + ": " : "");
    inner += spaced_json(item.value());
  }
  return value.is_object() ? "{" + inner + "}" : "[" + inner + "]";
}

std::string plain_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : spaced_json(value);
}

/// The calls, each as {"name": ..., "arguments": ...}.
Json calls_of(const Json& message) {
  Json calls = Json::array();
  for (const Json& call : message["tool_calls"]) {
    const std::string name = plain_text(field_of(unwrapped(call), "name"));
    Json arguments = field_of(unwrapped(call), "arguments");
    if (arguments.is_string()) arguments = parse_json(arguments.get<std::string>(), "the arguments of " + name);
    calls.push_back({{"name", name}, {"arguments", arguments.is_null() ? Json::object() : std::move(arguments)}});
  }
  return calls;
}

std::string python_call(const Json& call) {
  const auto argument = [](const auto& item) { return item.key() + "=" + spaced_json(item.value()); };
  return std::format("{}({})", plain_text(call["name"]), comma_list(call["arguments"].items(), argument));
}

Json sample_tools() {
  return parse_json(std::format(R"([{{"type": "function", "function": {{"name": "{}", "description": "?", "parameters":
    {{"type": "object", "properties": {{"a": {{"type": "string", "description": "?"}}}}, "required": ["a"]}}}}}}])",
                                tracer(0)),
                    "");
}

/// A probe conversation: a question, a call with tracer 1 as its argument, and the result.
Json sample_history() {
  return parse_json(std::format(R"([{{"role": "user", "content": "?"}},
    {{"role": "assistant", "content": "", "tool_calls":
      [{{"id": "123456789", "type": "function", "function": {{"name": "f", "arguments": {{"a": "{}"}}}}}}]}},
    {{"role": "tool", "tool_call_id": "123456789", "content": "?"}}])",
                                tracer(1)),
                    "");
}

bool runs_from_system_to(const Json& messages, const char* last_role) {
  return field_of(messages.front(), "role") == "system" && field_of(messages.back(), "role") == last_role;
}

void move_system_to_last_question(Json& messages) {
  for (size_t i = messages.size(); i-- > 0;) {
    if (field_of(messages[i], "role") != "user") continue;
    const Json& system = field_of(messages.front(), "content");
    if (!system.is_string() || !field_of(messages[i], "content").is_string()) return;
    messages[i]["content"] = plain_text(system) + "\n\n" + plain_text(messages[i]["content"]);
    return messages.erase(size_t{0});
  }
}

}  // namespace

ToolDialect::ToolDialect(const ChatTemplate& chat_template) : template_(chat_template), tools_(find_tools()) {
  const Json variables{{"tools", sample_tools()}};
  Json history = sample_history();
  const auto with_call = render(history, variables);
  if (with_call ? !shows(with_call, tracer(1)) : !shows(template_.text() + template_.tool_use_text(), "tool_calls"))
    calls_ = find_call_format();
  history.insert(history.begin(), turn("system", tracer(2)));
  if (!shows(render(Json::array({history[0], history[1]}), variables), tracer(2))) return;
  const auto lacks_system = [](const std::optional<std::string>& text) { return text && !shows(text, tracer(2)); };
  loses_system_to_results_ = lacks_system(render(history, variables));
  loses_system_to_answers_ =
      lacks_system(render(Json::array({history[0], history[1], turn("assistant", "?")}), Json(), false));
}

std::optional<std::string> ToolDialect::render(const Json& messages, const Json& variables,
                                               bool add_generation_prompt) const {
  try {
    return template_.render(messages, add_generation_prompt, variables);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

ToolDialect::Tools ToolDialect::find_tools() const {
  const Json question = Json::array({turn("user", "?")});
  // If the template raises here, it will report why on the real conversation.
  const auto with_tools = render(question, {{"tools", sample_tools()}});
  if (!with_tools || with_tools != render(question, Json())) return Tools::kVariable;
  for (const Tools place : {Tools::kToolsText, Tools::kToolsList, Tools::kFunctionsText}) {
    Json messages = question;
    place_tools(place, sample_tools(), messages);
    // A template that wants a list would quote text again.
    const std::string wanted = place == Tools::kToolsList ? tracer(0) : '"' + tracer(0) + '"';
    if (shows(render(messages, Json()), wanted)) return place;
  }
  return Tools::kNowhere;
}

const CallFormat* ToolDialect::find_call_format() const {
  const std::string text = template_.text() + template_.tool_use_text();
  const auto mentions = [&](std::string_view word) { return text.find(word) != std::string::npos; };
  const auto mentions_all = [&](const auto& words) { return std::ranges::all_of(words, mentions); };
  for (const Family& family : families()) {
    for (const CallFormat& format : family.chat.call_formats) {
      const bool is_excluded = !format.unless.empty() && mentions(format.unless);
      if (!is_excluded && std::ranges::any_of(format.signs, mentions_all)) return &format;
    }
  }
  return nullptr;
}

void ToolDialect::place_tools(Tools place, Json tools, Json& messages) {
  if (field_of(messages.front(), "role") != "system") {
    // GLM's template adds its own instructions.
    const char* words = place == Tools::kToolsList ? "" : "You are a helpful assistant with some tools.";
    messages.insert(messages.begin(), turn("system", words));
  }
  Json& system = messages.front();
  if (place == Tools::kFunctionsText) {
    system["functions"] = spaced_json(tools);
  } else if (place == Tools::kToolsText) {
    for (Json& tool : tools) tool = Json(std::move(unwrapped(tool)));
    system["tools"] = spaced_json(tools);
  } else {
    for (Json& tool : tools) tool = Json{{"type", "function"}, {"function", std::move(unwrapped(tool))}};
    system["tools"] = std::move(tools);
  }
}

/// Writes the calls as text, as the model would have.
void ToolDialect::add_calls(Json message, Json& messages) const {
  const Json calls = calls_of(message);
  message.erase("tool_calls");
  std::string text = plain_text(field_of(message, "content"));
  const auto add_line = [](std::string& lines, const std::string& line) {
    lines += (lines.empty() ? "" : "\n") + line;
  };
  using enum CallFormat::Place;
  const std::string key(calls_->key);
  const auto delimited = [&](const Json& value, std::string_view gap) {
    return std::format("{0}{1}{2}{1}{3}", calls_->delimiters.opener, gap, spaced_json(value),
                       calls_->delimiters.closer);
  };
  if (calls_->place == kMessageEach || calls_->place == kOwnMessage) {
    if (!text.empty()) messages.push_back(std::move(message));
    if (calls_->place == kOwnMessage) return messages.push_back(turn(key.c_str(), spaced_json(calls)));
    for (const Json& call : calls) {
      messages.push_back(turn("assistant", spaced_json(call["arguments"])));
      messages.back()[key] = call["name"];
    }
    return;
  }
  if (calls_->place == kPythonLines) {
    std::string lines;
    for (const Json& call : calls) add_line(lines, python_call(call));
    message[key] = lines;
  } else if (calls_->place == kTextEach) {
    for (const Json& call : calls) add_line(text, delimited(call, "\n"));
  } else {
    text += delimited(calls, "");
  }
  message["content"] = text;
  messages.push_back(std::move(message));
}

bool ToolDialect::concerns(const Json& messages, const Json& variables) {
  return has_list(variables, "tools") || std::ranges::any_of(messages, [](const Json& message) {
           return has_list(message, "tool_calls") || field_of(message, "role") == "tool";
         });
}

void ToolDialect::translate(Json& messages, Json& variables) const {
  if (loses_system_to_results_ && runs_from_system_to(messages, "tool")) move_system_to_last_question(messages);
  if (tools_ != Tools::kNowhere && tools_ != Tools::kVariable && has_list(variables, "tools") &&
      !has_list(messages.front(), "tools")) {
    place_tools(tools_, std::move(variables["tools"]), messages);
    variables.erase("tools");
  }
  if (calls_ == nullptr) return;
  Json given = std::exchange(messages, Json::array());
  for (Json& message : given) {
    if (field_of(message, "role") == "tool") message["role"] = calls_->result_role;
    if (has_list(message, "tool_calls")) {
      add_calls(std::move(message), messages);
    } else {
      messages.push_back(std::move(message));
    }
  }
}

bool ToolDialect::has_system_and_answer(const Json& messages) { return runs_from_system_to(messages, "assistant"); }

void ToolDialect::keep_system_text(Json& messages) const {
  if (loses_system_to_answers_ && has_system_and_answer(messages)) move_system_to_last_question(messages);
}

void ToolDialect::require_all_shown(Json messages, Json variables, bool add_generation_prompt) const {
  // Each part is replaced by a tracer, since templates trim, quote and cut the real text.
  struct Piece {
    size_t message;
    std::string what;
    bool is_shown = false;
  };
  std::vector<Piece> parts;
  const auto trace = [&](size_t message, std::string what) {
    parts.push_back({message, std::move(what)});
    return tracer(parts.size() - 1);
  };
  for (size_t i = 0; i < messages.size(); ++i) {
    Json& message = messages[i];
    if (has_list(message, "tool_calls")) {
      for (Json& call : message["tool_calls"]) {
        if (!call.is_object()) continue;
        Json& arguments = unwrapped(call)["arguments"];
        const Json traced{{"a", trace(i, "a tool call")}};
        arguments = arguments.is_string() ? Json(dump_json(traced)) : traced;
      }
      continue;
    }
    const auto trace_text = [&](Json& holder, const char* key) {
      const Json& text = field_of(holder, key);
      if (!text.is_string() || without_space(text.get_ref<const std::string&>()).empty()) return;
      holder[key] = trace(i, std::format("the {} message", plain_text(field_of(message, "role"))));
    };
    trace_text(message, "content");
    if (!has_list(message, "content")) continue;
    for (Json& part : message["content"]) {
      if (field_of(part, "type") == "text") trace_text(part, "text");
    }
  }
  keep_system_text(messages);
  translate(messages, variables);
  const std::optional<std::string> text = render(messages, variables, add_generation_prompt);
  if (!text) return;
  if (has_list(variables, "tools")) {
    variables.erase("tools");
    if (render(messages, variables, add_generation_prompt) == text) {
      throw InputError(
          "the chat template does not take tools{}: leave them out, or give another template with --chat-template",
          tools_ == Tools::kNowhere ? "" : " with these messages");
    }
  }
  for (size_t at = 0; (at = text->find(kTracer, at)) != std::string::npos;) {
    at += kTracer.size();
    size_t number = parts.size();
    std::from_chars(text->data() + at, text->data() + text->size(), number);
    if (number < parts.size()) parts[number].is_shown = true;
  }
  if (const auto lost = std::ranges::find(parts, false, &Piece::is_shown); lost != parts.end()) {
    throw InputError(
        "the chat template drops {} at messages[{}]: leave it out, or give another template with --chat-template",
        lost->what, lost->message);
  }
}

}  // namespace pintpot
