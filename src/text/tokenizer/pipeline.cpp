#include "text/tokenizer/pipeline.h"

namespace pintpot::tokenizing {

TokenId Pipeline::find(std::string_view token) const {
  const AddedTokens::Entry* added = added_tokens.find(token);
  return added != nullptr ? added->id : vocabulary.find(token);
}

void Pipeline::encode(std::string_view text, std::vector<TokenId>& ids) const {
  const auto on_token = [&](TokenId id) { ids.push_back(id); };
  const auto on_word = [&](std::string_view word) { model->encode(word, vocabulary, ids); };
  const auto on_normalized = [&](Piece piece) { stages.pre_tokenizer.for_each_word(piece, on_word); };
  size_t allowance = Normalizer::kMaxGrowth * text.size() + Normalizer::kGrowthAllowance;
  const auto on_raw = [&](Piece piece) {
    std::string storage;
    piece = stages.normalizer.apply(piece, allowance, storage);
    allowance -= piece.text.size();
    added_tokens.split(piece, true, on_normalized, on_token);
  };
  added_tokens.split({text, true}, false, on_raw, on_token);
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
