#include "requests.h"

#include "fields.h"

namespace pintpot::server {
namespace {

constexpr int64_t kMostAnswers = 128;

void read_list(Fields& fields, std::string_view name, AnyOption& option) {
  constexpr size_t kMostItems = 16, kLongestItem = 256;
  Json given = fields.take(name);
  if (given.is_null()) return;
  if (!given.is_array()) given = Json::array({std::move(given)});
  for (const Json& item : given) {
    if (!item.is_string() || item.get_ref<const std::string&>().size() > kLongestItem || given.size() > kMostItems) {
      fields.refuse(name, std::format("must be up to {} strings of up to {} bytes", kMostItems, kLongestItem));
    }
    option.parse(item.get_ref<const std::string&>());
  }
}

/// Sets each option that declares a request field from that field.
void read_options(Fields& fields, OptionGroup& group) {
  for (AnyOption* option : group.options()) {
    const std::string_view name = option->rules.request_field;
    if (name.empty()) continue;
    const auto set = [&](const auto& value) {
      if (value) option->parse(std::format("{}", *value));
    };
    switch (option->type) {
      case OptionType::kFlag:
        set(fields.flag(name));
        break;
      case OptionType::kInteger:
      case OptionType::kSize:
        set(fields.integer(name));
        break;
      case OptionType::kNumber:
        set(fields.number(name));
        break;
      case OptionType::kText:
      case OptionType::kFlagOrText:
        set(fields.text(name));
        break;
      case OptionType::kJsonObject:
        if (const Json value = fields.take(name); !value.is_null()) option->parse(dump_json(value));
        break;
      case OptionType::kList:
        read_list(fields, name, *option);
    }
  }
}

std::string content_of(Fields& message, bool is_required) {
  Json content = message.take("content");
  if (content.is_string()) return std::move(content.get_ref<std::string&>());
  if (!content.is_array() && (is_required || !content.is_null())) {
    message.refuse("content", "must be a string or a list of parts", "invalid_type");
  }
  std::string text;
  for (size_t i = 0; i < content.size(); ++i) {
    Fields part = message.item(std::move(content[i]), "content", i);
    part.only("type", "text");
    text += (i == 0 ? "" : "\n") + part.required_text("text");
    part.object("prompt_cache_breakpoint");
    part.refuse_the_rest();
  }
  return text;
}

/// Templates take arguments as an object, where the protocol has JSON text.
Json earlier_call(Fields call, uint64_t most_bytes) {
  call.only("type", "function");
  Fields function = call.object("function");
  const std::string name = function.required_text("name");
  const std::string text = function.required_text("arguments");
  Json arguments =
      parse_body(text.empty() ? "{}" : text, "the arguments of " + name, std::min(most_bytes, 4 * text.size() + 8));
  if (!arguments.is_object()) function.refuse("arguments", "must hold a JSON object");
  // Clients send back what their own helpers have added.
  function.take("parsed_arguments");
  function.refuse_the_rest();
  call.take("index");
  Json result{{"id", call.text("id").value_or("")}, {"type", "function"}, {"function", {{"name", name}}}};
  result["function"]["arguments"] = std::move(arguments);
  call.refuse_the_rest();
  return result;
}

Json message_from(Fields message, uint64_t most_bytes) {
  std::string role = message.required_text("role");
  if (role == "developer") role = "system";
  if (role != "system" && role != "user" && role != "assistant" && role != "tool") {
    message.refuse("role", "must be system, developer, user, assistant or tool");
  }
  Json result{{"role", role}, {"content", content_of(message, role != "assistant")}};
  if (auto name = message.text("name")) result["name"] = *name;
  if (role == "tool") result["tool_call_id"] = message.required_text("tool_call_id");
  if (role == "assistant") {
    for (const char* name : {"reasoning", "reasoning_content"}) {
      if (auto reasoning = message.text(name)) result["reasoning_content"] = *std::move(reasoning);
    }
    Json calls = message.list("tool_calls");
    for (size_t i = 0; i < calls.size(); ++i) {
      calls[i] = earlier_call(message.item(std::move(calls[i]), "tool_calls", i), most_bytes);
    }
    if (!calls.empty()) result["tool_calls"] = std::move(calls);
    message.only("annotations", Json::array());
  }
  message.refuse_the_rest();
  return result;
}

/// Only checks the tools. The template gets them unchanged, because it prints their keys in order.
void check_tools(const Fields& fields, const Json& tools) {
  for (size_t i = 0; i < tools.size(); ++i) {
    Fields tool = fields.item(tools[i], "tools", i);
    tool.only("type", "function");
    Fields function = tool.object("function");
    function.required_text("name");
    function.text("description");
    function.object("parameters");
    function.only("strict", false);
    function.refuse_the_rest();
    tool.refuse_the_rest();
  }
}

Json template_variables(Fields& fields) {
  Json variables = fields.take("chat_template_kwargs");
  if (variables.is_null()) variables = Json::object();
  if (!variables.is_object()) fields.refuse("chat_template_kwargs", "must be an object", "invalid_type");
  const auto effort = fields.text("reasoning_effort");
  if (effort) variables["reasoning_effort"] = *effort;
  if (effort == "none") variables.emplace("enable_thinking", false);
  Json tools = fields.list("tools");
  check_tools(fields, tools);
  const Json choice = fields.take("tool_choice");
  if (!choice.is_null() && choice != "auto" && choice != "none") {
    fields.refuse("tool_choice", R"(is only supported as "auto" or "none")", "unsupported_value");
  }
  if (!tools.empty() && choice != "none") variables["tools"] = std::move(tools);
  return variables;
}

void read_chat(Fields& fields, Request& request, Style& style, uint64_t most_bytes) {
  Json messages = fields.list("messages");
  if (messages.empty()) fields.refuse("messages", "must hold a message", "missing_required_parameter");
  // Each message is serialized again at once, so that only one message's tool arguments are held parsed.
  std::string text;
  for (size_t i = 0; i < messages.size(); ++i) {
    text +=
        (i == 0 ? "[" : ",") + dump_json(message_from(fields.item(std::move(messages[i]), "messages", i), most_bytes));
  }
  request.rows.push_back({.messages = text + "]", .template_variables = dump_json(template_variables(fields))});
  request.parses_answers = true;
  if (!fields.flag("parallel_tool_calls").value_or(true)) style.most_tool_calls = 1;

  if (const auto most = fields.integer("max_completion_tokens", 1, INT32_MAX)) request.generation.max_new_tokens = most;
  const auto likeliest = fields.integer("top_logprobs", 0, kMostTopLogprobs);
  if (fields.flag("logprobs").value_or(false)) {
    request.top_logprobs = likeliest.value_or(0);
  } else if (likeliest.value_or(0) != 0) {
    fields.refuse("top_logprobs", "needs logprobs to be true");
  }
  fields.only("response_format", {{"type", "text"}});
  fields.only("modalities", Json::array({"text"}));
  fields.only("store", false);
  fields.only("verbosity", "medium");
  fields.only("function_call", "none");
  // These are labels or performance hints, so ignoring them cannot change an answer.
  for (const char* name : {"safety_identifier", "prompt_cache_key", "prompt_cache_retention", "service_tier"}) {
    fields.text(name);
  }
  for (const char* name : {"metadata", "prompt_cache_options", "prediction"}) fields.object(name);
}

Row row_of(const Fields& fields, Json prompt) {
  if (prompt.is_string()) return {.text = std::move(prompt.get_ref<std::string&>())};
  const auto is_token = [](const Json& id) { return id.is_number_unsigned() && id.get<uint64_t>() <= INT32_MAX; };
  if (!prompt.is_array() || prompt.empty() || !std::ranges::all_of(prompt, is_token)) {
    fields.refuse("prompt", "must be a string, a list of token ids, or a list of either", "invalid_type");
  }
  return {.input_ids = prompt.get<std::vector<int32_t>>()};
}

void read_completions(Fields& fields, Request& request, Style& style) {
  Json prompts = fields.take("prompt");
  if (!prompts.is_array() || prompts.empty() || prompts.front().is_number())
    prompts = Json::array({std::move(prompts)});
  const int64_t each = *request.generation.num_return_sequences;
  if (prompts.size() * each > kMostAnswers) {
    fields.refuse("prompt", std::format("and n ask for more than {} answers", kMostAnswers));
  }
  for (Json& prompt : prompts) request.rows.push_back(row_of(fields, std::move(prompt)));
  request.top_logprobs = fields.integer("logprobs", 0, kMostTopLogprobs);
  if (fields.flag("echo").value_or(false)) {
    for (const Row& row : request.rows) {
      if (!row.text || request.top_logprobs) {
        fields.refuse("echo", "is not supported with logprobs or token ids", "unsupported_value");
      }
      style.echoes.push_back(*row.text);
    }
  }
  fields.only("best_of", each);
  fields.only("suffix", "");
}

}  // namespace

std::pair<Request, Style> read_request(Endpoint endpoint, std::string_view body, const ModelNames& models,
                                       uint64_t most_bytes) {
  Fields fields(parse_body(body, "the request", most_bytes), "");
  Request request;
  const ServedModel& model = models.find(fields.text("model").value_or(models.all().front().name));
  request.adapter = model.adapter;
  Style style{.endpoint = endpoint, .model = model.name, .adapter = model.adapter};
  // The server allows fewer answers than the option does.
  request.generation.num_return_sequences = fields.integer("n", 1, kMostAnswers).value_or(1);
  read_options(fields, request.generation);
  if (endpoint == Endpoint::kChat) {
    read_chat(fields, request, style, most_bytes);
  } else {
    read_completions(fields, request, style);
  }
  style.top_logprobs = request.top_logprobs;
  style.gives_token_ids = fields.flag("return_token_ids").value_or(false);
  style.streams = fields.flag("stream").value_or(false);
  Fields streaming = fields.object("stream_options");
  style.streams_usage = streaming.flag("include_usage").value_or(false);
  streaming.only("include_obfuscation", false);
  streaming.refuse_the_rest();
  fields.text("user");
  fields.refuse_the_rest();
  return {std::move(request), std::move(style)};
}

}  // namespace pintpot::server
