#pragma once

#include <string>

#include "checkpoint/checkpoint.h"

namespace pintpot {

/// The weights file, or the index of shards, that a location stands for. Throws InputError for none or several.
std::string discover_weights(const Location& location, Checkpoint::Kind kind);

bool is_shard_index(std::string_view name);
/// Judged by its extension.
bool is_weights_file(const std::string& name);
/// Whether it is a weights file, an index or a GGUF file, and not what a trainer saves beside those.
bool holds_weights(const std::string& path);

constexpr std::string_view kCheckpointPrefix = "checkpoint-";
/// N, for the folder checkpoint-N that a trainer saves after step N.
std::optional<uint64_t> checkpoint_step(std::string_view folder);
/// The last checkpoint-N that has weights, if the repository has none of its own.
std::optional<std::string> latest_checkpoint(Repository& repository);
/// The end of a message that names the subfolders with weights in them. Empty if there are none.
Message subfolder_advice(Repository& repository);

}  // namespace pintpot
