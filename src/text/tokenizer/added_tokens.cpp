#include "text/tokenizer/added_tokens.h"

#include <algorithm>
#include <numeric>

#include "text/tokenizer/unicode.h"

namespace pintpot::tokenizing {

void AddedTokens::add(const AddedToken& token, const Vocabulary& vocabulary) {
  if (token.content.empty()) return;
  if (const uint32_t known = contents_.intern(token.content); known < entries_.size()) {
    const bool was_special = entries_[known].token.special;
    entries_[known].token = token;
    entries_[known].token.special |= was_special;
    return;
  }
  TokenId id = vocabulary.find(token.content);
  if (id == kNoToken) id = std::max<TokenId>(end_, vocabulary.count());
  entries_.push_back({token, id});
  end_ = std::max(end_, id + 1);
}

void AddedTokens::add_apart(const AddedToken& token, const Vocabulary& vocabulary) {
  end_ = std::max<TokenId>(end_, vocabulary.count());
  add(token, Vocabulary());
}

void AddedTokens::prepare(const Normalizer& normalizer, bool match_special) {
  match_special_ = match_special;
  entries_.shrink_to_fit();
  std::string storage;
  for (auto& [token, id, spelling] : entries_) {
    spelling = token.normalized ? normalizer.apply({token.content}, 2 * kMaxTokenBytes, storage).text : token.content;
    if (token.single_word && !word_character_) word_character_ = Pattern::regex(R"([\w\x{200C}\x{200D}])");
  }
  raw_ = PrefixTree(entries_.size(), [&](uint32_t i) { return std::string_view(entries_[i].token.content); });
  normalized_ = PrefixTree(entries_.size(), [&](uint32_t i) {
    return entries_[i].token.normalized ? entries_[i].spelling : std::string_view();
  });
  in_id_order_.resize(entries_.size());
  std::iota(in_id_order_.begin(), in_id_order_.end(), 0);
  std::ranges::sort(in_id_order_, {}, [&](uint32_t i) { return entries_[i].id; });
}

bool AddedTokens::joins_word(std::string_view text, size_t begin, size_t end) const {
  bool joins = false;
  const auto check = [&](size_t start, size_t size) {
    word_character_->for_each_match(text.substr(start, size), [&](size_t, size_t) { joins = true; });
  };
  if (const size_t size = begin > 0 ? character_before(text, begin).size : 0; size > 0) check(begin - size, size);
  if (end < text.size()) check(end, character_at(text, end).size);
  return joins;
}

void AddedTokens::for_each_prefix(std::string_view text, FunctionRef<void(const Entry&)> found) const {
  raw_.for_each_prefix(text, [&](uint32_t entry, size_t) { found(entries_[entry]); });
}

void AddedTokens::split(Piece piece, bool normalized, Filter counts, FunctionRef<void(Piece)> on_text,
                        FunctionRef<void(TokenId)> on_token) const {
  const std::string_view text = piece.text;
  const PrefixTree& tree = normalized ? normalized_ : raw_;
  size_t done = 0;
  size_t spaces_end = 0;
  for (size_t begin = 0, end = 1; begin < text.size(); begin = end++) {
    const Entry* found = nullptr;
    tree.for_each_prefix(text.substr(begin), [&](uint32_t entry, size_t size) {
      if (!counts(entries_[entry], text.substr(begin, size))) return;
      found = &entries_[entry];
      end = begin + size;
    });
    if (found == nullptr) continue;
    const AddedToken& token = found->token;
    if ((token.special && !match_special_) || (token.single_word && joins_word(text, begin, end))) continue;
    if (token.only_follows && (begin == 0 || begin != done)) continue;

    if (token.lstrip) begin = done + trim_trailing_spaces(text.substr(done, std::max(begin, done) - done)).size();
    if (token.rstrip && end > spaces_end) spaces_end = skip_spaces(text, end);
    if (done < begin) on_text(piece.slice(done, begin));
    // The search goes on from `end`, so swallowed white space can still match a token of its own.
    done = token.rstrip ? spaces_end : end;
    if (begin < done) on_token(found->id);
  }
  if (done < text.size()) on_text(piece.slice(done, text.size()));
}

const AddedTokens::Entry* AddedTokens::find(std::string_view content) const {
  const auto entry = contents_.find(content);
  return entry ? &entries_[*entry] : nullptr;
}

const AddedTokens::Entry* AddedTokens::find(TokenId id) const {
  const auto entry = std::ranges::lower_bound(in_id_order_, id, {}, [&](uint32_t i) { return entries_[i].id; });
  return entry != in_id_order_.end() && entries_[*entry].id == id ? &entries_[*entry] : nullptr;
}

uint64_t AddedTokens::memory_bytes() const {
  uint64_t bytes = contents_.memory_bytes() + heap_bytes(entries_, in_id_order_) + raw_.memory_bytes() +
                   normalized_.memory_bytes() + (word_character_ ? word_character_->memory_bytes() : 0);
  // Twice, for the allocator's headers.
  for (const Entry& entry : entries_) bytes += 2 * heap_bytes(entry.token.content, entry.spelling);
  return bytes;
}

}  // namespace pintpot::tokenizing
