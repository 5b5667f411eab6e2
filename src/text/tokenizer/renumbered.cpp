#include "text/tokenizer/renumbered.h"

#include <span>
#include <utility>

#include "text/tokenizer/unicode.h"

namespace pintpot::tokenizing {

Renumbered::Renumbered(std::unique_ptr<Model> inner, Vocabulary inner_vocabulary, std::string_view inner_unknown,
                       TokenId unknown)
    : inner_(std::move(inner)),
      inner_vocabulary_(std::move(inner_vocabulary)),
      inner_unknown_(inner_vocabulary_.find(inner_unknown)),
      unknown_(unknown) {}

std::string_view Renumbered::unknown_prefix(std::string_view text) const {
  size_t end = 0;
  while (end < text.size()) {
    const size_t size = character_at(text, end).size;
    if (inner_vocabulary_.find(text.substr(end, size)) != kNoToken) break;
    end += size;
  }
  return text.substr(0, end);
}

void Renumbered::encode(std::string_view word, const Vocabulary& vocabulary, std::vector<TokenId>& ids) const {
  const size_t first = ids.size();
  inner_->encode(word, inner_vocabulary_, ids);
  for (TokenId& id : std::span(ids).subspan(first)) {
    const std::string_view token = id == inner_unknown_ ? unknown_prefix(word) : *inner_vocabulary_.token(id);
    word.remove_prefix(std::min(token.size(), word.size()));
    id = vocabulary.find(token);
    if (id == kNoToken) id = unknown_;
  }
}

uint64_t Renumbered::memory_bytes() const {
  return sizeof *this + inner_->memory_bytes() + inner_vocabulary_.memory_bytes();
}

}  // namespace pintpot::tokenizing
