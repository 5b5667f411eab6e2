#pragma once

#include <vector>

#include "text/tokenizer/classes.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/settings.h"

namespace pintpot::tokenizing {

/// What the file that holds the vocabulary says about added tokens.
struct FileTokens {
  /// Those of a tokenizer.json or a tekken.json.
  TokenList added;
  /// SentencePiece's control and user-defined tokens.
  std::vector<AddedToken> reserved;
  /// Whether every added token is looked for before the normalizer.
  bool match_raw_text = false;
  /// Whether the special ones are.
  bool match_special_raw = false;
};

/// T5's "<extra_id_0>", "<extra_id_1>" and so on.
std::vector<AddedToken> sentinel_tokens(const Settings& settings);

/// Fills pipeline.added_tokens in transformers' order, which decides the ids of those outside the vocabulary.
void add_tokens(Class type, const Settings& settings, const FileTokens& file, Pipeline& pipeline);

/// Sets the languages, and the frame where the class or the settings overrule a post-processor or there is none.
void choose_frame(Class type, const Settings& settings, bool has_tokenizer_json, Pipeline& pipeline);

}  // namespace pintpot::tokenizing
