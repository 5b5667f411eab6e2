#include "text/tokenizer/model.h"

#include <algorithm>

#include "pintpot/error.h"
#include "text/tokenizer/byte_spelling.h"

namespace pintpot::tokenizing {

Fallback::Fallback(const Vocabulary& vocabulary, const ModelOptions& options)
    : unknown_token_(options.unknown_token), unknown_(unknown_token_ ? vocabulary.find(*unknown_token_) : kNoToken) {
  for (size_t byte = 0; byte < bytes_.size(); ++byte) {
    bytes_[byte] = options.byte_fallback ? vocabulary.find(byte_token(byte)) : kNoToken;
  }
}

bool Fallback::append_bytes(std::string_view text, std::vector<TokenId>& ids) const {
  if (std::ranges::any_of(text, [&](uint8_t byte) { return bytes_[byte] == kNoToken; })) return false;
  for (const uint8_t byte : text) ids.push_back(bytes_[byte]);
  return true;
}

TokenId Fallback::unknown() const {
  if (unknown_ == kNoToken) throw InputError("the tokenizer cannot encode this text and has no unknown token");
  return unknown_;
}

}  // namespace pintpot::tokenizing
