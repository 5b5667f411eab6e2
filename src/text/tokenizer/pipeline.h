#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/languages.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace pintpot::tokenizing {

/// The stages around a model, as a file or one of transformers' classes lays them out.
struct Stages {
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  ModelOptions model;
  Decoder decoder;
};

/// The characters of a text that stay text, even where they spell a marker.
struct Literals {
  /// The offset after each, in order.
  std::span<const size_t> ends;
  FunctionRef<bool(const AddedTokens::Entry&)> is_marker;

  bool has_one_within(size_t begin, size_t end) const;
};

/// A tokenizer, loaded.
struct Pipeline {
  AddedTokens added_tokens;
  Stages stages;
  Vocabulary vocabulary;
  std::unique_ptr<Model> model;
  Frame frame;
  Languages languages;
  std::optional<std::string> eos_token;
  TokenRules rules = TokenRules::kAsTrained;

  /// The peak of the heap while it was loaded.
  uint64_t loading_bytes = 0;

  /// kNoToken if absent.
  TokenId find(std::string_view token) const;
  /// Appends the tokens of `text`, which is UTF-8. `literals` may be null.
  void encode(std::string_view text, const Literals* literals, std::vector<TokenId>& ids) const;
  /// Feeds one token to a copy of the decoder.
  void decode(TokenId id, bool skip_special, Decoder& decoder, std::string& text) const;

  uint64_t memory_bytes() const;

 private:
  void encode_without_markers(std::string_view word, const Literals& literals, std::vector<TokenId>& ids) const;
};

}  // namespace pintpot::tokenizing
