#include "text/tokenizer/token_list.h"

#include <map>
#include <utility>

#include "pintpot/error.h"
#include "text/tokenizer/document.h"
#include "util/strings.h"

namespace pintpot::tokenizing {
namespace {

void set_field(AddedToken& token, std::string_view key, const Json& value) {
  if (key == "content") value.get_to(token.content);
  check_token_size(token.content);
  if (key == "special") value.get_to(token.special);
  if (key == "normalized") value.get_to(token.normalized);
  if (key == "single_word") value.get_to(token.single_word);
  if (key == "lstrip") value.get_to(token.lstrip);
  if (key == "rstrip") value.get_to(token.rstrip);
}

}  // namespace

AddedToken parse_special_token(const Json& value) {
  AddedToken token;
  if (value.is_object()) {
    for (const auto& [key, field] : value.items()) set_field(token, key, field);
  } else {
    value.get_to(token.content);
  }
  token.special = true;
  return token;
}

void TokenList::take(JsonPath keys, const Json& value) {
  if (keys.size() == 1) {
    if (!value.is_object()) throw InputError("an added token must be an object, not {}", value.type_name());
    const std::string& key = keys[0];
    const auto id = key.empty() ? std::optional<int64_t>(entries_.size()) : parse_number<int64_t>(key);
    if (!id) throw InputError("'{:.80}' is not a token id", key);
    return add(*id, {.normalized = true});
  }
  if (keys.size() > 2) return;
  Entry& entry = entries_.back();
  if (keys[1] == "id") entry.id = whole_number(value);
  set_field(entry.token, keys[1], value);
  entry.states_normalized |= keys[1] == "normalized";
  if (!entry.states_normalized) entry.token.normalized = !entry.token.special;
}

void TokenList::add(int64_t id, AddedToken token) {
  if (entries_.size() == kMaxTokens) throw InputError("there are more than {} added tokens", kMaxTokens);
  entries_.push_back({id, std::move(token)});
}

void TokenList::add(const TokenList& other) {
  entries_.insert(entries_.end(), other.entries_.begin(), other.entries_.end());
}

void TokenList::for_each(FunctionRef<void(int64_t, const AddedToken&)> visit) const {
  std::map<int64_t, const AddedToken*> by_id;
  for (const Entry& entry : entries_) by_id[entry.id] = &entry.token;
  for (const auto& [id, token] : by_id) visit(id, *token);
}

uint64_t TokenList::memory_bytes() const {
  constexpr uint64_t kMapNodeBytes = 64;
  uint64_t bytes = 0;
  for (const Entry& entry : entries_) bytes += sizeof entry + kMapNodeBytes + 2 * heap_bytes(entry.token.content);
  return bytes;
}

}  // namespace pintpot::tokenizing
