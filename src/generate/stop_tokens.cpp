#include "generate/stop_tokens.h"

#include <algorithm>

#include "models/family.h"
#include "models/settings.h"

namespace pintpot {

std::vector<TokenId> stop_tokens(ModelFiles& files) {
  std::vector<TokenId> tokens;
  const auto add = [&](std::optional<int64_t> id) {
    if (id && *id >= 0 && *id <= INT32_MAX && std::ranges::count(tokens, *id) == 0) tokens.push_back(*id);
  };
  // transformers would never stop if generation_config.json names no end, whatever config.json says.
  Config settings = files.generation_config();
  if (!settings.has("eos_token_id")) settings = generation_keys(files.config());
  for (const int64_t id : settings.get<std::vector<int64_t>>("eos_token_id", {})) add(id);
  if (const Tokenizer* tokenizer = files.tokenizer()) {
    add(tokenizer->end_of_text());
    for (const std::string_view name : family_of(files.config()).chat.end_tokens) add(tokenizer->find(name));
  }
  return tokens;
}

}  // namespace pintpot
