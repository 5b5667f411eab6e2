#pragma once

#include "setup/model_files.h"

namespace pintpot {

/// The tokens that end the model's answers, each once: the generation config's `eos_token_id`, then the tokenizer's
/// `eos_token`, then the family's `end_tokens`. Some may lie beyond the model's vocabulary.
std::vector<TokenId> stop_tokens(ModelFiles& files);

}  // namespace pintpot
