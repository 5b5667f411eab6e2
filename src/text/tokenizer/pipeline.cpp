#include "text/tokenizer/pipeline.h"

#include <algorithm>

#include "text/tokenizer/unicode.h"

namespace pintpot::tokenizing {

bool Literals::has_one_within(size_t begin, size_t end) const {
  const auto next = std::ranges::upper_bound(ends, begin);
  return next != ends.end() && *next <= end;
}

TokenId Pipeline::find(std::string_view token) const {
  const AddedTokens::Entry* added = added_tokens.find(token);
  return added != nullptr ? added->id : vocabulary.find(token);
}

/// A vocabulary may hold a marker among its ordinary tokens too, as T5's and Gemma's do.
void Pipeline::encode_without_markers(std::string_view word, const Literals& literals,
                                      std::vector<TokenId>& ids) const {
  const size_t start = ids.size();
  model->encode(word, vocabulary, ids);
  const auto is_forged = [&](TokenId id) {
    const AddedTokens::Entry* entry = added_tokens.find(id);
    return entry != nullptr && literals.is_marker(*entry) && entry->token.content != stages.model.unknown_token;
  };
  if (std::none_of(ids.begin() + start, ids.end(), is_forged)) return;
  const std::vector<TokenId> found(ids.begin() + start, ids.end());
  ids.resize(start);
  for (const TokenId id : found) {
    const std::string_view token = is_forged(id) ? vocabulary.token(id).value_or("") : "";
    const size_t cut = token.empty() ? 0 : character_at(token, 0).size;
    if (cut == token.size()) {
      ids.push_back(id);
    } else {
      model->encode(token.substr(0, cut), vocabulary, ids);
      encode_without_markers(token.substr(cut), literals, ids);
    }
  }
}

void Pipeline::encode(std::string_view text, const Literals* literals, std::vector<TokenId>& ids) const {
  using Entry = AddedTokens::Entry;
  const bool has_literals = literals != nullptr && !literals->ends.empty();
  // Normalizing would move the literals, and could make a marker out of other characters.
  const auto is_found_as_written = [&](const Entry& entry) {
    return literals != nullptr && literals->is_marker(entry) && (has_literals || entry.spelling == entry.token.content);
  };
  const auto counts_raw = [&](const Entry& entry, std::string_view match) {
    if (!is_found_as_written(entry)) return !entry.token.normalized;
    const size_t begin = match.data() - text.data();
    return !literals->has_one_within(begin, begin + match.size());
  };
  const auto counts_normalized = [&](const Entry& entry, std::string_view) { return !is_found_as_written(entry); };

  const auto on_token = [&](TokenId id) { ids.push_back(id); };
  const auto on_word = [&](std::string_view word) {
    has_literals ? encode_without_markers(word, *literals, ids) : model->encode(word, vocabulary, ids);
  };
  const auto on_normalized = [&](Piece piece) { stages.pre_tokenizer.for_each_word(piece, on_word); };
  size_t allowance = Normalizer::kMaxGrowth * text.size() + Normalizer::kGrowthAllowance;
  const auto on_raw = [&](Piece piece) {
    std::string storage;
    piece = stages.normalizer.apply(piece, allowance, storage);
    allowance -= piece.text.size();
    added_tokens.split(piece, true, counts_normalized, on_normalized, on_token);
  };
  added_tokens.split({text, true}, false, counts_raw, on_raw, on_token);
}

void Pipeline::decode(TokenId id, bool skip_special, Decoder& decoder, std::string& text) const {
  if (const AddedTokens::Entry* added = added_tokens.find(id)) {
    if (!skip_special || !added->token.special) decoder.push(added->spelling, text);
  } else if (const auto token = vocabulary.token(id)) {
    decoder.push(*token, text);
  }
}

uint64_t Pipeline::memory_bytes() const {
  return sizeof *this + added_tokens.memory_bytes() + stages.normalizer.memory_bytes() +
         stages.pre_tokenizer.memory_bytes() + vocabulary.memory_bytes() + model->memory_bytes() +
         heap_bytes(frame.before, frame.after) + languages.memory_bytes();
}

}  // namespace pintpot::tokenizing
