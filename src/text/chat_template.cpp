#include "text/chat_template.h"

#include <algorithm>

#include "pintpot/error.h"
#include "text/chat_template_files.h"
#include "text/jinja/template.h"

namespace pintpot {
namespace {

using jinja::Dict;
using jinja::Value;

/// Jinja strings have 32-bit lengths, and this keeps the memory limit below 4 GiB.
constexpr uint64_t kMaxInputBytes = 256 * kMiB;
/// Streams, small strings and the parser's stack.
constexpr uint64_t kLoadingOverhead = 256 * kKiB;

jinja::Meter::Limits rendering_limits(uint64_t input_bytes, uint64_t messages) {
  // Several families' templates search the whole conversation for each message.
  const uint64_t steps = 10'000'000 + 64 * input_bytes + 16 * messages * messages;
  return {.bytes = kMiB + 10 * input_bytes, .steps = steps, .depth = 1000};
}

/// A lower bound on the size of this value as JSON text.
uint64_t least_text_bytes(const Json& json, int depth = 0) {
  if (depth > kMaxJsonDepth) throw InputError("the messages nest deeper than {} levels", kMaxJsonDepth);
  if (json.is_string()) return json.get_ref<const std::string&>().size() + 2;
  uint64_t bytes = 1;
  if (json.is_array()) {
    for (const Json& item : json) bytes += least_text_bytes(item, depth + 1) + 1;
  } else if (json.is_object()) {
    for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
      bytes += key.size() + least_text_bytes(item, depth + 1) + 4;
    }
  }
  return bytes;
}

Value borrow(const Json& json);

void borrow_entries(Dict& dict, const Json& object, bool keeps_nulls) {
  for (const auto& [key, item] : object.get_ref<const Json::object_t&>()) {
    if (keeps_nulls || !item.is_null()) dict.set(Value::borrowed(key), borrow(item));
  }
}

Value borrow_list(const Json& array, Value (*borrow_item)(const Json&)) {
  jinja::Values items;
  items.reserve(array.size());
  for (const Json& item : array) items.push_back(borrow_item(item));
  return Value::list(std::move(items));
}

/// Strings are not copied.
Value borrow(const Json& json) {
  if (json.is_string()) return Value::borrowed(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_unsigned()) return Value::unsigned_integer(json.get<uint64_t>());
  if (json.is_number_integer()) return Value::integer(json.get<int64_t>());
  if (json.is_number_float()) return Value::real(json.get<double>());
  if (json.is_array()) return borrow_list(json, borrow);
  if (!json.is_object()) return Value::none();
  Value dict = Value::empty_dict();
  dict.object<Dict>().reserve(json.size());
  borrow_entries(dict.object<Dict>(), json, true);
  return dict;
}

/// As transformers does, this drops null fields and offers reasoning under both the names that templates read.
Value borrow_message(const Json& json) {
  Value reasoning;
  for (const std::string_view name : {"reasoning", "thinking", "reasoning_content"}) {
    if (const auto field = json.find(name); field != json.end() && !field->is_null()) reasoning = borrow(*field);
  }
  Value message = Value::empty_dict();
  Dict& fields = message.object<Dict>();
  fields.reserve(json.size() + (reasoning.is_defined() ? 2 : 0));
  if (reasoning.is_defined()) fields.set(Value::borrowed("thinking"), reasoning);
  borrow_entries(fields, json, false);
  if (reasoning.is_defined()) fields.set(Value::borrowed("reasoning_content"), reasoning);
  return message;
}

void require_objects(const Json& list, std::string_view name) {
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_object)) {
    throw InputError("{} must be a list of objects", name);
  }
}

/// Whether the variable is given, in which case it must be a list of objects.
bool has_objects(const Json& variables, std::string_view name) {
  const auto list = variables.find(name);
  if (list == variables.end() || list->is_null()) return false;
  require_objects(*list, name);
  return true;
}

}  // namespace

struct ChatTemplate::Parsed {
  const jinja::Template& choose(bool has_tools) const {
    if (has_tools && !tool_use_error.empty()) throw InputError("{}", tool_use_error);
    if (has_tools && tool_use) return *tool_use;
    if (!standard) throw InputError("the checkpoint has no default chat template; choose one of: {}", files.names);
    return *standard;
  }

  ChatTemplateFiles files;
  std::optional<jinja::Template> standard;
  std::optional<jinja::Template> tool_use;
  /// An error in the tool-use template does not stop a chat without tools.
  std::string tool_use_error;
};

ChatTemplate::ChatTemplate(std::unique_ptr<Parsed> parsed) : parsed_(std::move(parsed)) {}
ChatTemplate::ChatTemplate(ChatTemplate&&) noexcept = default;
ChatTemplate& ChatTemplate::operator=(ChatTemplate&&) noexcept = default;
ChatTemplate::~ChatTemplate() = default;

std::optional<ChatTemplate> ChatTemplate::load(FileFinder find, const std::optional<std::string>& replacement) {
  auto parsed = std::make_unique<Parsed>();
  const ChatTemplateFiles& files = parsed->files = ChatTemplateFiles::read(find, replacement);
  if (!files.standard && files.names.empty()) return std::nullopt;
  if (files.standard) parsed->standard.emplace(files.standard->text, files.standard->origin);
  try {
    if (files.tool_use) parsed->tool_use.emplace(files.tool_use->text, files.tool_use->origin);
  } catch (const InputError& error) {
    parsed->tool_use_error = error.what();
  }
  return ChatTemplate(std::move(parsed));
}

std::string ChatTemplate::render(const Json& messages, bool add_generation_prompt, const Json& variables) const {
  require_objects(messages, "messages");
  if (messages.empty()) throw InputError("a conversation needs at least one message");
  if (!variables.is_object() && !variables.is_null()) throw InputError("a chat template's variables must be an object");
  has_objects(variables, "documents");
  const jinja::Template& chosen = parsed_->choose(has_objects(variables, "tools"));
  const uint64_t input_bytes = least_text_bytes(messages) + least_text_bytes(variables);
  if (input_bytes > kMaxInputBytes) {
    throw InputError("a conversation passes the limit of {}", format_size(kMaxInputBytes));
  }

  return chosen.render(rendering_limits(input_bytes, messages.size()), [&](Dict& names) {
    names.reserve(parsed_->files.special_tokens.size() + variables.size() + 4);
    for (const auto& [name, token] : parsed_->files.special_tokens) {
      names.set(Value::borrowed(name), token ? Value::borrowed(*token) : Value());
    }
    names.set(Value::borrowed("tools"), Value::none());
    names.set(Value::borrowed("documents"), Value::none());
    names.set(Value::borrowed("add_generation_prompt"), Value::boolean(add_generation_prompt));
    if (variables.is_object()) borrow_entries(names, variables, true);
    names.set(Value::borrowed("messages"), borrow_list(messages, borrow_message));
  });
}

std::string ChatTemplate::text() const { return parsed_->files.standard ? parsed_->files.standard->text : ""; }

std::string ChatTemplate::tool_use_text() const { return parsed_->files.tool_use ? parsed_->files.tool_use->text : ""; }

uint64_t ChatTemplate::memory_bytes() const {
  uint64_t bytes = kLoadingOverhead + parsed_->files.reading_bytes;
  for (const auto* parsed : {&parsed_->standard, &parsed_->tool_use}) bytes += *parsed ? (*parsed)->memory_bytes() : 0;
  return parsed_->tool_use_error.empty() ? bytes : bytes + jinja::Template::kMaxParsingBytes;
}

// Beyond the meter's limit, this leaves room for the stack and for gaps in the heap.
uint64_t ChatTemplate::rendering_bytes(uint64_t input_bytes) { return 2 * kMiB + 12 * input_bytes; }

}  // namespace pintpot
