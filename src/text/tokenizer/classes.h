#pragma once

#include <optional>

#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/settings.h"

namespace pintpot::tokenizing {

/// transformers' tokenizer classes, which supply what a checkpoint's files leave unsaid.
enum class Class {
  kGeneric,
  kLlama,
  kGemma,
  kQwen2,
  kQwen35,
  kGpt2,
  kBert,
  kRoberta,
  kXlmRoberta,
  kT5,
  kNllb,
  kM2M100,
  kChatGlm,
  kChatGlm4,
  kOther
};

/// Whether the class normalizes text by the character map of a SentencePiece model.
inline bool has_character_map(Class type) {
  return type == Class::kT5 || type == Class::kNllb || type == Class::kXlmRoberta;
}

/// The class that AutoTokenizer picks.
Class choose_class(const Settings& settings, bool is_byte_level);

/// The special tokens that the class assumes where the files name none.
Json default_tokens(Class type);

/// For files that hold only a vocabulary. `character_map` is the one in the checkpoint's files.
Stages class_stages(Class type, const Settings& settings, std::optional<CharacterMap> character_map,
                    const Vocabulary& vocabulary);

}  // namespace pintpot::tokenizing
