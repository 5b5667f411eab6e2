#pragma once

#include "checkpoint/recipe.h"
#include "util/json.h"

// transformers 5 renamed some settings. transformers 4, and the programs built on it, pass over the new names in
// silence and run with their defaults.
namespace pintpot {

/// Adds to one object of config.json the older names for what its `rope_parameters` say. A `rope_scaling` that was set
/// beside those stays in force, with their base.
void add_older_rope_keys(Json& settings, const std::string& source);

/// config.json for a model of these tensors, in words that both versions read as pintpot does. Where
/// transformers 4 has no such words, the setting is multiplied into a tensor.
Json for_every_reader(Json config, RecipeMap& tensors);

/// Clears a decoder's tie flag if the head that it stores differs from its embedding, since transformers 4
/// and vLLM would drop that head. It reads both from `files`, as far as they agree.
void clear_stale_tie_flag(Json& config, const RecipeMap& tensors, std::span<const File> files);

}  // namespace pintpot
