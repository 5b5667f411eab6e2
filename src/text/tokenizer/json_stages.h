#pragma once

#include <optional>

#include "text/tokenizer/pipeline.h"
#include "util/json.h"

namespace pintpot::tokenizing {

// These read the root of a tokenizer.json, and throw InputError for what is not implemented.

Stages parse_stages(const Json& root, const ModelTables& tables);

/// What the post-processor puts around a single text.
Frame parse_frame(const Json& root);

/// The first Precompiled normalizer.
std::optional<CharacterMap> parse_character_map(const Json& root);

bool is_byte_level(const Json& root);

}  // namespace pintpot::tokenizing
