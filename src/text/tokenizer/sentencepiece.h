#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "os/file.h"
#include "text/tokenizer/character_map.h"
#include "text/tokenizer/pipeline.h"
#include "util/function_ref.h"

namespace pintpot::tokenizing {

/// A SentencePiece `.model` file.
class SentencePieceModel {
 public:
  enum class Type : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

  struct Token {
    std::string_view text;
    float score = 0;
    Type type = Type::kNormal;
  };

  /// Throws InputError if the file is damaged, or its model is neither Unigram nor BPE.
  explicit SentencePieceModel(const Path& path);
  SentencePieceModel(const SentencePieceModel&) = delete;
  SentencePieceModel& operator=(const SentencePieceModel&) = delete;

  /// In the order of their ids.
  void for_each_token(FunctionRef<void(const Token&)> visit) const;

  std::optional<CharacterMap> character_map(
      CharacterMap::Matching matching = CharacterMap::Matching::kByGrapheme) const;

  /// The stages that do what SentencePiece does. `prefix` says which pieces of a text get the model's leading
  /// space, if it has one. `tables` hold this model's tokens under the same ids, and get the merges.
  Stages convert(ModelTables& tables, PreTokenizer::Prepend prefix, CharacterMap::Matching matching) const;

  bool adds_dummy_prefix() const { return add_dummy_prefix_; }
  uint64_t memory_bytes() const { return bytes_.capacity(); }

  /// Empty where the model has no such token.
  std::string_view bos_token = "<s>", eos_token = "</s>", unknown_token = "<unk>";

 private:
  void read_trainer(std::string_view message);
  void read_normalizer(std::string_view message);

  std::string bytes_;
  std::string_view character_map_;
  ModelOptions::Kind kind_ = ModelOptions::Kind::kUnigram;
  bool byte_fallback_ = false;
  bool add_dummy_prefix_ = true;
  bool remove_extra_whitespaces_ = true;
  bool escape_whitespaces_ = true;
};

/// Adds a merge for every way to cut the token `id` into two that are `eligible`, the shortest left part first.
void add_merges_into(TokenId id, FunctionRef<bool(TokenId)> eligible, ModelTables& tables);

}  // namespace pintpot::tokenizing
