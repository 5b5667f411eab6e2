#include "jobs/stop_tokens.h"

#include <algorithm>

namespace pintpot {

std::vector<TokenId> stop_tokens(ModelFiles& files, const Config& family) {
  std::vector<TokenId> tokens;
  const auto add = [&](std::optional<int64_t> id) {
    if (id && *id >= 0 && *id <= INT32_MAX && std::ranges::count(tokens, *id) == 0) tokens.push_back(*id);
  };
  for (const int64_t id : files.generation_config().get<std::vector<int64_t>>("eos_token_id", {})) add(id);
  if (const Tokenizer* tokenizer = files.tokenizer()) {
    add(tokenizer->end_of_text());
    for (const std::string& name : family.get<std::vector<std::string>>("ending_tokens", {})) {
      add(tokenizer->find(name));
    }
  }
  return tokens;
}

}  // namespace pintpot
