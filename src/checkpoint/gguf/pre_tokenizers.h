#pragma once

#include <span>
#include <string_view>

#include "util/json.h"

namespace pintpot::gguf {

/// GGUF holds only a name for the way in which a byte-level tokenizer cuts text into words.
struct PreTokenizer {
  /// Separated by spaces. The first is used when writing.
  std::string_view names;
  /// The split patterns, applied in order. GPT-2's follows them if `ends_as_gpt2`.
  std::span<const std::string_view> patterns;
  bool ends_as_gpt2 = false;
  bool ignores_merges = false;
  /// What llama.cpp assumes if the file does not say.
  bool adds_bos = false;
  /// NFC, which the model's own tokenizer applies and llama.cpp leaves out.
  bool composes = false;

  std::string_view name() const { return names.substr(0, names.find(' ')); }
  /// The pre_tokenizer entry of tokenizer.json.
  Json stage() const;
};

std::span<const PreTokenizer> pre_tokenizers();
/// Null if unknown.
const PreTokenizer* find_pre_tokenizer(std::string_view name);

}  // namespace pintpot::gguf
