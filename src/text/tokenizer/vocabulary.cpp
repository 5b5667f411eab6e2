#include "text/tokenizer/vocabulary.h"

#include <functional>

#include "pintpot/error.h"

namespace pintpot::tokenizing {

void check_token_size(std::string_view token) {
  if (token.size() > kMaxTokenBytes) throw InputError("a token is longer than {} bytes", kMaxTokenBytes);
}

size_t StringTable::locate(std::string_view text) const {
  return index_.locate(std::hash<std::string_view>{}(text), [&](uint32_t entry) { return (*this)[entry] == text; });
}

std::optional<uint32_t> StringTable::find(std::string_view text) const {
  const uint32_t entry = index_[locate(text)];
  return entry == HashIndex::kAbsent ? std::nullopt : std::optional(entry);
}

uint32_t StringTable::intern(std::string_view text) {
  if (size() == index_.capacity()) {
    index_ = HashIndex(2 * size() + 16);
    for (uint32_t entry = 0; entry < size(); ++entry) index_[locate((*this)[entry])] = entry;
  }
  uint32_t& entry = index_[locate(text)];
  if (entry != HashIndex::kAbsent) return entry;
  check_token_size(text);
  if (size() == kMaxTokens) throw InputError("there are more than {} tokens", kMaxTokens);
  entry = size();
  text_ += text;
  starts_.push_back(text_.size());
  return entry;
}

void StringTable::shrink_to_fit() {
  text_.shrink_to_fit();
  starts_.shrink_to_fit();
}

uint32_t Vocabulary::mention(std::string_view token) {
  const uint32_t handle = tokens_.intern(token);
  if (handle == ids_.size()) ids_.push_back(kNoToken);
  return handle;
}

void Vocabulary::add(std::string_view token, int64_t id) {
  if (id < 0 || id >= kMaxTokens) throw InputError("the id of '{:.80}' is not between 0 and {}", token, kMaxTokens - 1);
  const uint32_t handle = mention(token);
  if (id >= end()) handles_.resize(id + 1, HashIndex::kAbsent);
  if (handles_[id] != HashIndex::kAbsent) {
    throw InputError("'{}' and '{}' both have the id {}", tokens_[handles_[id]], token, id);
  }
  handles_[id] = handle;
  ids_[handle] = id;
  ++count_;
}

TokenId Vocabulary::find(std::string_view token) const {
  const auto handle = tokens_.find(token);
  return handle ? ids_[*handle] : kNoToken;
}

std::optional<std::string_view> Vocabulary::token(TokenId id) const {
  if (id < 0 || id >= end() || handles_[id] == HashIndex::kAbsent) return std::nullopt;
  return tokens_[handles_[id]];
}

void Vocabulary::shrink_to_fit() {
  tokens_.shrink_to_fit();
  ids_.shrink_to_fit();
  handles_.shrink_to_fit();
}

}  // namespace pintpot::tokenizing
