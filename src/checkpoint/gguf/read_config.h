#pragma once

#include "checkpoint/gguf/architecture.h"
#include "checkpoint/gguf/header.h"
#include "util/json.h"

namespace pintpot::gguf {

// Tensors that hold what config.json has as settings.
constexpr const char* kRopeFactors = "rope_freqs.weight";
constexpr const char* kLongRopeFactors = "rope_factors_long.weight";
constexpr const char* kShortRopeFactors = "rope_factors_short.weight";

/// Builds transformers' config.json. Throws InputError for a setting that it cannot express.
Json read_config(const Header& header, const ReadableArchitecture& readable);

/// The settings that GGUF has no key for, as llama.cpp derives them from the others in `config`.
Json implied_settings(const Config& config, const Architecture& architecture);

/// What Llama 3's `scaling` divides each rotary frequency by.
std::vector<float> llama3_rope_factors(const Config& scaling, double theta, size_t head_dim);

}  // namespace pintpot::gguf
