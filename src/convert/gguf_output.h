#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/gguf/architecture.h"
#include "checkpoint/gguf/mix.h"
#include "checkpoint/safetensors_writer.h"
#include "models/family.h"
#include "setup/model_files.h"

namespace pintpot {

/// A model laid out as GGUF files, with the Modelfile that gives it to Ollama. Making one reads no weights.
class GgufOutput {
 public:
  /// `model` is the family's description of `recipes`. `mix` is a name from gguf::mixes(), or nothing for the model's
  /// own float type. The files' names start with `stem`. Throws InputError for a model that GGUF or llama.cpp cannot
  /// hold.
  GgufOutput(ModelFiles& files, const gguf::Architecture& architecture, const RecipeMap& recipes,
             const Architecture& model, const std::optional<std::string>& mix, uint64_t max_shard_bytes,
             const std::string& stem = "model");
  GgufOutput(const GgufOutput&) = delete;

  /// The layouts borrow from this object, and it counts their memory only until this call.
  std::vector<FileLayout> take_shards() { return std::move(shards_); }
  /// The Modelfile's text, which is empty for a split file.
  const std::string& modelfile() const { return modelfile_; }
  const std::vector<std::string>& notes() const { return notes_; }

  /// What it keeps, and what making it took beyond that and the model's files.
  uint64_t held_bytes() const;
  uint64_t making_bytes() const { return making_bytes_; }

 private:
  /// The recipes, under GGUF's names.
  RecipeMap tensors_;
  std::vector<FileLayout> shards_;
  std::string modelfile_;
  std::vector<std::string> notes_;
  uint64_t making_bytes_ = 0;
};

}  // namespace pintpot
