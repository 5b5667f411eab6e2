#pragma once

#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/token_list.h"

namespace pintpot::tokenizing {

// tiktoken's kind of BPE has no list of merges: it joins the neighbours that make the token of the lowest rank.
// These fill `tables` with a byte-level vocabulary and the merges that do the same.

/// Whether the file's lines are a token in base64 and its rank.
bool is_rank_file(const Path& path);
/// The file does not say how to cut text into `words`.
Stages read_rank_file(const Path& path, std::string_view words, ModelTables& tables);

/// Mistral's tekken.json. Its special tokens come first in the vocabulary, and are also put in `special`. Adds the heap
/// that reading took to `scratch_bytes`.
Stages read_tekken(const Path& path, ModelTables& tables, TokenList& special, uint64_t& scratch_bytes);

}  // namespace pintpot::tokenizing
