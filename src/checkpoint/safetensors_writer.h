#pragma once

#include <span>
#include <string>
#include <vector>

#include "checkpoint/recipe.h"

namespace pintpot {

/// The layout of an output file, computed before any tensor is. Gaps are filled with zeros.
struct FileLayout {
  struct Piece {
    std::string_view name;
    const Recipe* recipe;
    uint64_t offset;
  };

  std::string name;
  std::string header;
  /// In the order of their offsets.
  std::vector<Piece> pieces;
  uint64_t bytes = 0;
};

/// The name for a recipe that is written as one slice of the tensor `stack`. `number` is its place along a new first
/// axis, in digits.
std::string name_in_stack(std::string_view stack, std::string_view number);

/// `stem`.safetensors, or numbered shards of at most `max_shard_bytes` of tensors. A larger tensor gets a shard of its
/// own. The result borrows `tensors`.
std::vector<FileLayout> lay_out_safetensors(const RecipeMap& tensors, std::string_view stem, uint64_t max_shard_bytes);

/// The text of `stem`.safetensors.index.json.
std::string shard_index_text(std::span<const FileLayout> shards);

}  // namespace pintpot
