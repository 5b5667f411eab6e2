#pragma once

#include "os/file.h"
#include "text/tokenizer/document.h"
#include "text/tokenizer/model.h"
#include "text/tokenizer/token_list.h"

namespace pintpot::tokenizing {

/// A tokenizer.json without its vocabulary and merges.
struct TokenizerJson {
  Document stages;
  TokenList added_tokens;
};

TokenizerJson read_tokenizer_json(const Path& path, ModelTables& tables);

/// Returns the heap that reading took, beyond the tables.
uint64_t read_vocab_json(const Path& path, Vocabulary& vocabulary);
/// A token on each line, whose id is the line's number.
void read_vocab_txt(const Path& path, Vocabulary& vocabulary);
void read_merges_txt(const Path& path, ModelTables& tables);

}  // namespace pintpot::tokenizing
