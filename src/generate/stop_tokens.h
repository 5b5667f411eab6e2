#pragma once

#include "setup/model_files.h"

namespace pintpot {

/// The tokens that end the model's answers, each once: the generation config's `eos_token_id`, then the tokenizer's
/// `eos_token`, then the `ending_tokens` of `family`, which is ModelFacts::settings. Some may lie beyond the model's
/// vocabulary.
std::vector<TokenId> stop_tokens(ModelFiles& files, const Config& family = {});

}  // namespace pintpot
