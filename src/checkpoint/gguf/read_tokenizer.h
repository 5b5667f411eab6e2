#pragma once

#include "checkpoint/gguf/architecture.h"
#include "checkpoint/gguf/header.h"
#include "os/memory_file.h"
#include "util/json.h"

namespace pintpot::gguf {

constexpr const char* kTokens = "tokenizer.ggml.tokens";
constexpr const char* kTokenTypes = "tokenizer.ggml.token_type";
constexpr const char* kScores = "tokenizer.ggml.scores";
constexpr const char* kMerges = "tokenizer.ggml.merges";
// The values of tokenizer.ggml.model.
constexpr const char* kByteLevelModel = "gpt2";       // not a model type
constexpr const char* kSentencePieceModel = "llama";  // not a model type
/// All tokens that end an answer. Ollama reads this too, and llama.cpp does not.
constexpr const char* kStopIds = "tokenizer.ggml.eos_token_ids";

/// Whether llama.cpp ends an answer at a token with this text, whatever the file says.
bool is_known_turn_end(std::string_view token);

/// What a file says of its special tokens, in the terms of transformers' files.
struct TokenSettings {
  TokenSettings(const Header& header, const Architecture& architecture);

  /// bos_token_id, eos_token_id and pad_token_id, each null if there is none. Every token that ends a turn is an EOS.
  Json ids;
  /// tokenizer_config.json
  Json tokenizer_config;
  /// Whether the vocabulary has the first of the architecture's `turn_tokens`.
  bool has_turn_token = false;
};

/// Writes tokenizer.json, and returns the heap that this took. Throws InputError.
uint64_t write_tokenizer_json(const Header& header, const Architecture& architecture, MemoryFile& file);

}  // namespace pintpot::gguf
