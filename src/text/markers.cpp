#include "text/markers.h"

#include <algorithm>
#include <array>
#include <format>

#include "pintpot/error.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/unicode.h"

namespace pintpot {
namespace {

/// Follows a character that must not be part of a marker. It is a surrogate, which valid UTF-8 never contains and Jinja
/// copies unchanged.
constexpr std::string_view kEscape = "\xED\xA0\x80";

/// Gemma's added tokens include HTML's tags and runs of white space, which are ordinary text.
bool is_structural(std::string_view token, std::string_view template_text) {
  if (token.starts_with("<|") || token.starts_with("<｜")) return true;
  const bool is_tag =
      (token.starts_with('<') && token.ends_with('>')) || (token.starts_with('[') && token.ends_with(']'));
  if (!is_tag || token.size() < 3) return false;
  // A template may write only one tag of a pair, and leave the other to the model.
  const std::string_view name = token.substr(token[1] == '/' ? 2 : 1);
  for (const char* usual : {"think>", "tool_call>", "tool_response>"}) {
    if (name == usual) return true;
  }
  return std::ranges::any_of(std::array{"", "/"}, [&](const char* slash) {
    return template_text.find(std::format("{}{}{}", token[0], slash, name)) != std::string_view::npos;
  });
}

/// Without all that a template's `trim` may remove from the end.
std::string_view without_trailing_blanks(std::string_view text) {
  while (!(text = tokenizing::trim_trailing_spaces(text)).empty() && static_cast<uint8_t>(text.back()) < ' ') {
    text.remove_suffix(1);
  }
  return text;
}

bool speaks_for_the_application(const Json& message) {
  const auto role = message.find("role");
  return role != message.end() &&
         (*role == "system" || *role == "developer" || *role == "assistant" || *role == "model");
}

}  // namespace

Markers::Markers(const Tokenizer& tokenizer, std::string_view template_text) : tokenizer_(tokenizer) {
  for (const auto& [token, id, spelling] : tokenizer.pipeline().added_tokens.entries()) {
    if (!token.special && !is_structural(token.content, template_text)) continue;
    if (!token.special) tags_.push_back(id);
    if (first_bytes_.find(token.content[0]) == std::string::npos) first_bytes_ += token.content[0];
    longest_ = std::max(longest_, token.content.size());
  }
  std::ranges::sort(tags_);
}

bool Markers::contains(const Entry& entry) const {
  // Some tokenizers pad with a space or end with a line break, which every text needs.
  return entry.token.special ? !without_trailing_blanks(entry.token.content).empty()
                             : std::ranges::binary_search(tags_, entry.id);
}

bool Markers::begins_a_marker(std::string_view text) const {
  return text.size() < longest_ &&
         std::ranges::any_of(
             tokenizer_.pipeline().added_tokens.entries(),
             [&](const Entry& entry) { return entry.token.content.starts_with(text) && contains(entry); });
}

std::string Markers::escaped(std::string_view text, bool may_continue) const {
  tokenizing::require_utf8(text);
  const tokenizing::AddedTokens& added = tokenizer_.pipeline().added_tokens;
  const std::string_view trimmed = without_trailing_blanks(text);
  std::string result;
  size_t done = 0;
  for (size_t at = trimmed.find_first_of(first_bytes_); at != std::string_view::npos;
       at = trimmed.find_first_of(first_bytes_, at + 1)) {
    bool found = may_continue && begins_a_marker(trimmed.substr(at));
    added.for_each_prefix(text.substr(at), [&](const Entry& entry) { found |= contains(entry); });
    if (!found) continue;
    const size_t end = at + tokenizing::character_at(text, at).size;
    result.append(text, done, end - done).append(kEscape);
    done = end;
  }
  return result.append(text, done);
}

/// Templates join the parts of a content, so the next part may finish a marker that one begins.
void Markers::escape(Json& value, bool is_content, int depth) const {
  if (depth > kMaxJsonDepth) throw InputError("the messages nest deeper than {} levels", kMaxJsonDepth);
  if (value.is_string()) {
    value = escaped(value.get_ref<const std::string&>(), is_content);
  } else if (value.is_array()) {
    for (Json& item : value) escape(item, is_content, depth + 1);
  } else if (value.is_object()) {
    Json::object_t members;
    members.reserve(value.size());
    for (auto& [key, item] : value.get_ref<Json::object_t&>()) {
      escape(item, key == "content" || key == "text", depth + 1);
      members.emplace_back(escaped(key, false), std::move(item));
    }
    value = std::move(members);
  }
}

void Markers::escape(Json& value) const { escape(value, false, 0); }

void Markers::escape_messages(Json& messages) const {
  for (Json& message : messages) {
    if (!speaks_for_the_application(message)) {
      escape(message);
    } else if (const auto results = message.find("tool_responses"); results != message.end()) {
      escape(*results);  // Gemma 4 keeps them in the assistant's message.
    }
  }
}

std::vector<TokenId> Markers::encode(std::string_view rendered) const {
  std::string text;
  text.reserve(rendered.size());
  std::vector<size_t> ends;
  for (size_t at; (at = rendered.find(kEscape)) != std::string_view::npos;
       rendered.remove_prefix(at + kEscape.size())) {
    ends.push_back(text.append(rendered, 0, at).size());
  }
  text += rendered;
  const auto is_marker = [&](const Entry& entry) { return contains(entry); };
  const tokenizing::Literals literals{ends, is_marker};
  return tokenizer_.encode(text, false, &literals);
}

size_t Markers::unescaped_size(std::string_view rendered) {
  size_t size = rendered.size();
  for (size_t at = 0; (at = rendered.find(kEscape, at)) != std::string_view::npos; ++at) size -= kEscape.size();
  return size;
}

}  // namespace pintpot
