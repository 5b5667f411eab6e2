#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer/document.h"
#include "text/tokenizer/token_list.h"

namespace pintpot::tokenizing {

/// What a checkpoint says about its tokenizer, outside the files that hold the vocabulary.
struct Settings {
  /// Reads tokenizer_config.json, config.json and, where transformers does, the two older files of tokens.
  static Settings read(FileFinder find, FamilyLookup family, TokenRules rules);

  /// Adds what a class assumes, from an object of defaults, to what the files say.
  void assume(const Json& defaults);

  bool flag(std::string_view key, bool fallback = false) const;
  /// The text of a token such as "eos_token".
  std::optional<std::string> token(std::string_view key) const;
  bool has_bos(std::string_view text) const { return !text.empty() && token("bos_token") == text; }
  /// The tokens with a role, in the order in which transformers adds them.
  std::vector<AddedToken> named_tokens() const;
  /// The other special tokens, if the files list any.
  std::optional<std::vector<AddedToken>> extra_tokens() const;

  bool is_format_1() const { return rules == TokenRules::kFormat1; }

  TokenRules rules = TokenRules::kAsTrained;
  Path path = "tokenizer_config.json";
  Json values = Json::object();
  TokenizerFacts family;
  /// Without "Fast"; empty if none is named.
  std::string tokenizer_class;

  TokenList added_tokens;
  /// Whether tokenizer_config.json lists the added tokens, so that older lists do not count.
  bool lists_added_tokens = false;

  uint64_t memory_bytes = 0;
};

}  // namespace pintpot::tokenizing
