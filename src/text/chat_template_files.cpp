#include "text/chat_template_files.h"

#include <algorithm>
#include <ranges>

#include "os/memory_file.h"
#include "pintpot/error.h"
#include "text/jinja/template.h"
#include "text/tekken_template.h"
#include "util/json.h"
#include "util/python_json.h"
#include "util/strings.h"

namespace pintpot {
namespace {

constexpr uint64_t kMaxConfigBytes = 64 * kMiB;
constexpr int kMaxKeptValues = 4096;

bool is_wanted(std::string_view key) {
  return key == "chat_template" || key == "extra_special_tokens" || key.ends_with("_token");
}

/// The chat-related keys of a JSON file. The rest, which may be megabytes of added tokens, is skipped while parsing.
struct Config {
  Config(FileFinder find, const std::string& name) {
    const std::optional<Path> path = find(name);
    if (!path) return;
    origin = path->string();
    if (File::open(*path).size() > kMaxConfigBytes) {
      throw InputError("{}: larger than the limit of {}", origin, format_size(kMaxConfigBytes));
    }
    PythonJsonStream stream(*path);
    values = parse_json(stream, origin, [this](int depth, Json::parse_event_t event, Json& value) {
      return keeps(depth, event, value);
    });
    if (!values.is_object()) throw InputError("{}: expected a JSON object, found {}", origin, values.type_name());
  }

  /// The parser holds a string twice, in buffers that double, and what is kept is copied once more.
  uint64_t reading_bytes() const { return 6 * longest_string + 2 * kept_bytes; }

  std::string origin;
  Json values = Json::object();
  bool lists_added_tokens = false;

 private:
  bool keeps(int depth, Json::parse_event_t event, const Json& value) {
    const size_t size = value.is_string() ? value.get_ref<const std::string&>().size() : 0;
    longest_string = std::max(longest_string, size);
    if (depth == 0) return true;
    if (depth == 1 && event == Json::parse_event_t::key) {
      key = value;
      lists_added_tokens |= key == "added_tokens_decoder";
    }
    // As a list, extra_special_tokens names no variables and may be long.
    if (depth == 1 && event == Json::parse_event_t::array_start && key == "extra_special_tokens") key.clear();
    if (!is_wanted(key)) return false;
    if (++kept_values > kMaxKeptValues) {
      throw InputError("{}: the special tokens and templates pass the limit of {} values", origin, kMaxKeptValues);
    }
    kept_bytes += size + 128;
    return true;
  }

  std::string key;
  int kept_values = 0;
  uint64_t kept_bytes = 0;
  size_t longest_string = 0;
};

const std::string* find_string(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : found->get_ptr<const std::string*>();
}

void add_special_tokens(ChatTemplateFiles& files, const Json& object) {
  for (const auto& [name, token] : object.items()) {
    if (name == "chat_template" || name == "extra_special_tokens") continue;
    const std::string* text = token.is_object() ? find_string(token, "content") : token.get_ptr<const std::string*>();
    files.special_tokens.emplace_back(name, text ? std::optional(*text) : std::nullopt);
  }
  const auto extra = object.find("extra_special_tokens");
  if (extra != object.end() && extra->is_object()) add_special_tokens(files, *extra);
}

/// A config holds one template, a list of {name, template}, or an object of them by name.
class Shelf {
 public:
  void add(const Config& config) {
    const auto entry = config.values.find("chat_template");
    if (entry == config.values.end() || entry->is_null()) return;
    const auto add_one = [&](const std::string* name, const std::string* text) {
      if (!name || !text) {
        throw InputError("{}: chat_template must be a string, or a list of objects with a name and a template",
                         config.origin);
      }
      templates_.push_back({*name, {std::format("{}: chat template '{}'", config.origin, *name), *text}});
    };
    for (const auto& [key, item] : entry->items()) {
      const std::string name = entry->is_object() ? key : "default";
      if (entry->is_array()) {
        add_one(find_string(item, "name"), find_string(item, "template"));
      } else {
        add_one(&name, item.get_ptr<const std::string*>());
      }
    }
  }

  void add(const std::string& name, const std::optional<Path>& path) {
    if (path) templates_.emplace_back(name, read(*path));
  }

  void add_tekken(const Path& path) {
    if (auto text = tekken_template(path)) templates_.push_back({"default", {label_of(path), std::move(*text)}});
  }

  static TemplateSource read(const Path& path) {
    return {label_of(path), read_file(path, jinja::Template::kMaxSourceBytes)};
  }

  bool empty() const { return templates_.empty(); }

  std::optional<TemplateSource> find(std::string_view name) const {
    const auto found =
        std::find_if(templates_.rbegin(), templates_.rend(), [&](auto& entry) { return entry.first == name; });
    return found == templates_.rend() ? std::nullopt : std::optional(found->second);
  }

  std::string names() const { return comma_list(templates_ | std::views::keys); }

 private:
  std::vector<std::pair<std::string, TemplateSource>> templates_;
};

/// A replacement that is Jinja text or a file, rather than a name.
std::optional<TemplateSource> read_replacement(const std::string& replacement) {
  std::error_code ignored;
  if (std::filesystem::is_regular_file(replacement, ignored)) return Shelf::read(replacement);
  if (replacement.find("{{") == std::string::npos && replacement.find("{%") == std::string::npos) return std::nullopt;
  return TemplateSource{"the given chat template", replacement};
}

/// Beside a tokenizer.json, a missing template means a base model.
std::optional<Path> find_lone_tekken(FileFinder find) {
  return find("tokenizer.json") ? std::nullopt : find("tekken.json");
}

/// Templates in separate files override all those in a config.
Shelf read_shelf(FileFinder find, const Config& config, const std::optional<std::string>& wanted, uint64_t& bytes) {
  Shelf shelf;
  const auto add_named = [&](const std::string& name) {
    shelf.add(name, find("additional_chat_templates/" + name + ".jinja"));
  };
  shelf.add("default", find("chat_template.jinja"));
  add_named("tool_use");
  if (wanted && wanted != "tool_use" && wanted->find_first_of("/\\") == std::string::npos) add_named(*wanted);
  if (shelf.empty()) shelf.add(config);
  if (shelf.empty()) {
    const Config processor(find, "chat_template.json");
    bytes += processor.reading_bytes();
    shelf.add(processor);
  }
  if (const auto tekken = shelf.empty() ? find_lone_tekken(find) : std::nullopt) shelf.add_tekken(*tekken);
  return shelf;
}

}  // namespace

ChatTemplateFiles ChatTemplateFiles::read(FileFinder find, const std::optional<std::string>& replacement) {
  ChatTemplateFiles files;
  const Config config(find, "tokenizer_config.json");
  files.reading_bytes = config.reading_bytes();
  if (config.values.empty() && find_lone_tekken(find)) {
    add_special_tokens(files, {{"bos_token", "<s>"}, {"eos_token", "</s>"}});
  }
  add_special_tokens(files, config.values);
  // transformers reads the older file only beside an older config.
  if (!config.lists_added_tokens) {
    const Config legacy(find, "special_tokens_map.json");
    files.reading_bytes += legacy.reading_bytes();
    add_special_tokens(files, legacy.values);
  }

  if (replacement) files.standard = read_replacement(*replacement);
  if (!files.standard) {
    const Shelf shelf = read_shelf(find, config, replacement, files.reading_bytes);
    files.names = shelf.names();
    files.standard = shelf.find(replacement.value_or("default"));
    if (!replacement) files.tool_use = shelf.find("tool_use");
  }
  if (replacement && !files.standard) {
    throw InputError("the chat template '{}' is not Jinja text, a file, or the name of one of the checkpoint's ({})",
                     *replacement, files.names.empty() ? "it has none" : files.names);
  }
  for (const auto* source : {&files.standard, &files.tool_use}) {
    files.reading_bytes += *source ? 2 * (*source)->text.size() : 0;
  }
  return files;
}

}  // namespace pintpot
