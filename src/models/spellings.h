#pragma once

#include "checkpoint/recipe.h"
#include "util/json.h"

// transformers 5 renamed some settings. transformers 4, and the programs built on it, silently ignore the new names and
// use their defaults.
namespace pintpot {

/// How transformers 4 spells a family's settings.
struct OlderSpellings {
  /// transformers 5 saves every T5 as tied, which to transformers 4 means scaled and without a head of its own.
  enum class StoredHead { kKeepsFlag, kUnties, kUntiesIfUnscaled };

  /// The keys for the parts of `rope_parameters`. The last is set if each layer type has parameters of its own.
  const char* theta = "rope_theta";
  const char* partial = "partial_rotary_factor";
  const char* sliding_theta = nullptr;
  /// Set if `num_local_experts` had another name.
  const char* expert_count = nullptr;
  /// Adjusts a `rope_scaling` that was made from `rope_parameters`.
  void (*respell_scaling)(Json& scaling, Json& settings) = nullptr;
  StoredHead stored_head = StoredHead::kKeepsFlag;
};

/// Adds the older names for `rope_parameters` to one object of config.json. A `rope_scaling` that is already set stays
/// in force, with the base frequency of `rope_parameters`.
void add_older_rope_keys(Json& settings, const std::string& source);

/// Returns a config.json that transformers 4 and 5 both read as pintpot does. A setting that transformers 4 cannot
/// express is multiplied into a tensor.
Json for_every_reader(Json config, RecipeMap& tensors);

/// Clears a decoder's tie flag if its stored head differs from its embedding, since transformers 4 and vLLM would drop
/// that head. Reads both from `files`, up to the first difference.
void clear_stale_tie_flag(Json& config, const RecipeMap& tensors, std::span<const File> files);

}  // namespace pintpot
