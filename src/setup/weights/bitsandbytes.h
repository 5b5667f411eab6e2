#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "checkpoint/adapter/tune_record.h"
#include "checkpoint/safetensors_writer.h"

// Quantizes as bitsandbytes does. A `scheme` is "nf4", which has double quantization, or "int8".
namespace pintpot::bitsandbytes {

constexpr bool is_scheme(std::string_view name) { return name == "nf4" || name == "int8"; }

/// A bound on the heap that encode() adds for each matrix.
constexpr uint64_t kBytesPerMatrix = 3072;

/// Ends the recipe of the matrix `name` with the scheme's encoder, and adds any tensor that goes beside it.
void encode(std::string_view scheme, RecipeMap& tensors, const std::string& name, const TuneRecord& tune);

/// Describes such a matrix as it will lie in `file`. Part of its encoding is only filled in when it is written.
StoredTensor written_tensor(const FileLayout::Piece& piece, uint32_t file);

/// config.json's quantization_config, once encode() has been applied to `tensors`.
nlohmann::ordered_json settings(std::string_view scheme, const RecipeMap& tensors);

}  // namespace pintpot::bitsandbytes
