#include "text/tokenizer/settings.h"

#include <algorithm>
#include <array>
#include <set>

namespace pintpot::tokenizing {
namespace {

constexpr std::array<std::string_view, 7> kRoles{"bos_token", "eos_token", "unk_token", "sep_token",
                                                 "pad_token", "cls_token", "mask_token"};

void read_tokenizer_config(Settings& settings) {
  Document config = read_document(settings.path, [&](JsonPath keys, const Json& value) {
    if (keys[0] != "added_tokens_decoder") return keys[0] == "chat_template";
    settings.lists_added_tokens = true;
    if (keys.size() > 1) settings.added_tokens.take(keys.subspan(1), value);
    return true;
  });
  settings.values = std::move(config.root);
  settings.memory_bytes += config.memory_bytes;
  blame(settings.path,
        [&] { settings.tokenizer_class = member_or(settings.values, "tokenizer_class", std::string()); });
}

void read_model_config(const Path& path, FamilyLookup family, Settings& settings) {
  settings.memory_bytes += read_document(path, [&](JsonPath keys, const Json& value) {
                             if (keys.size() > 1 || !value.is_string()) return true;
                             if (keys[0] == "model_type") settings.family = family(value.get<std::string>());
                             if (keys[0] == "tokenizer_class" && settings.tokenizer_class.empty()) {
                               value.get_to(settings.tokenizer_class);
                             }
                             return true;
                           }).memory_bytes;
}

void read_special_tokens_map(const Path& path, Settings& settings) {
  const Document map = read_document(path, [](JsonPath, const Json&) { return false; });
  settings.memory_bytes += 2 * map.memory_bytes;
  for (const auto& [key, value] : map.root.items()) {
    const bool yields = key == "additional_special_tokens" && !member(settings.values, key).empty();
    if (!yields) settings.values[key] = value;
  }
}

void read_added_tokens(const Path& path, Settings& settings) {
  std::set<std::string> special;
  blame(settings.path, [&] {
    for (const AddedToken& token : settings.named_tokens()) special.insert(token.content);
    for (const AddedToken& token : settings.extra_tokens().value_or(std::vector<AddedToken>())) {
      special.insert(token.content);
    }
  });
  const Document file = read_document(path, [&](JsonPath keys, const Json& id) {
    const bool is_special = special.contains(keys[0]);
    settings.added_tokens.add(whole_number(id), {.content = keys[0], .special = is_special, .normalized = !is_special});
    return true;
  });
  settings.memory_bytes += file.memory_bytes;
}

/// The first conversions of Llama name their special tokens "".
void forget_blank_tokens(Settings& settings) {
  for (const std::string_view role : kRoles) {
    const auto* text = member(settings.values, role).get_ptr<const std::string*>();
    if (text != nullptr && text->empty()) settings.values.erase(role);
  }
}

}  // namespace

Settings Settings::read(FileFinder find, FamilyLookup family, TokenRules rules) {
  Settings settings{.rules = rules};
  if (const auto path = find("tokenizer_config.json")) {
    settings.path = *path;
    read_tokenizer_config(settings);
  }
  if (const auto path = find("config.json")) read_model_config(*path, family, settings);
  if (settings.tokenizer_class.ends_with("Fast")) settings.tokenizer_class.resize(settings.tokenizer_class.size() - 4);
  if (!settings.lists_added_tokens) {
    if (const auto path = find("special_tokens_map.json")) read_special_tokens_map(*path, settings);
    if (const auto path = find("added_tokens.json")) read_added_tokens(*path, settings);
  }
  if (settings.tokenizer_class == "LlamaTokenizer" && !settings.is_format_1()) forget_blank_tokens(settings);
  return settings;
}

void Settings::assume(const Json& defaults) {
  for (const auto& [key, value] : defaults.items()) values.emplace(key, Json(value));
}

bool Settings::flag(std::string_view key, bool fallback) const {
  const Json& value = member(values, key);
  if (value.is_null()) return fallback;
  if (!value.is_boolean()) throw InputError("{}: {} must be true or false", path.string(), key);
  return value;
}

std::optional<std::string> Settings::token(std::string_view key) const {
  const Json& value = member(values, key);
  return value.is_null() ? std::nullopt : std::optional(parse_special_token(value).content);
}

std::vector<AddedToken> Settings::named_tokens() const {
  std::vector<AddedToken> tokens;
  for (const std::string_view role : kRoles) {
    if (const Json& value = member(values, role); !value.is_null()) tokens.push_back(parse_special_token(value));
  }
  for (const auto& [key, value] : values.items()) {
    const bool is_token = key.ends_with("_token") && (value.is_string() || value.contains("content"));
    if (is_token && std::ranges::count(kRoles, key) == 0) tokens.push_back(parse_special_token(value));
  }
  if (const Json& named = member(values, "extra_special_tokens"); named.is_object()) {
    for (const Json& value : named) tokens.push_back(parse_special_token(value));
  }
  return tokens;
}

std::optional<std::vector<AddedToken>> Settings::extra_tokens() const {
  const Json& newer = member(values, "extra_special_tokens");
  const Json& list = newer.empty() ? member(values, "additional_special_tokens") : newer;
  if (!list.is_array()) return std::nullopt;
  std::vector<AddedToken> tokens;
  for (const Json& value : list) tokens.push_back(parse_special_token(value));
  return tokens;
}

}  // namespace pintpot::tokenizing
