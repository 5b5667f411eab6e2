#pragma once

#include <string>

#include "checkpoint/checkpoint.h"

namespace pintpot {

/// The weights file, or the index of shards, that a location stands for. Throws InputError for none or several.
std::string discover_weights(const Location& location, Checkpoint::Kind kind);

bool is_shard_index(std::string_view name);
/// Judged by its extension.
bool is_weights_file(const std::string& name);

}  // namespace pintpot
