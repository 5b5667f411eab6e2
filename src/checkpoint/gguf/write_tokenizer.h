#pragma once

#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/gguf/metadata.h"
#include "text/chat_template_files.h"
#include "text/tokenizer.h"

namespace pintpot::gguf {

/// What the chat template and the Modelfile need to know of the written tokenizer.
struct WrittenTokenizer {
  /// The text of the token that llama.cpp puts before a prompt, if it does.
  std::string added_bos;
  /// The texts of the tokens that end an answer.
  std::vector<std::string> stops;
  std::vector<std::string> notes;
};

/// Adds the tokenizer, filled up to `rows` tokens, with its templates and the tokens that end an answer. Throws
/// InputError for a tokenizer that GGUF cannot hold.
WrittenTokenizer write_tokenizer(const Tokenizer& tokenizer, const ChatTemplateFiles& chat, const Config& generation,
                                 std::vector<TokenId> stops, size_t rows, Metadata& metadata);

}  // namespace pintpot::gguf
