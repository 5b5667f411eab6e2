#pragma once

#include "checkpoint/config.h"
#include "graph/builder.h"

// Readings of config.json that families share. Each throws InputError, naming `key`.
namespace pintpot {

/// `config` with the keys of `defaults`, a JSON object, wherever it lacks them. A null stays null.
Config with_defaults(const Config& config, std::string_view defaults);

/// A multimodal model's `text_config`, with the outer tie flag, or else `config` itself.
Config text_config(const Config& config);

/// The generation settings of a checkpoint that has only config.json: its keys, over those of its `text_config`.
Config generation_keys(const Config& config);

/// `name` is transformers' name for it.
Activation read_activation(const Config& config, std::string_view key, const std::string& name);

float read_dropout(const Config& config, std::string_view key, double fallback);

int32_t read_token(const Config& config, std::string_view key, int64_t fallback, size_t vocabulary);

size_t check_head_dim(const Config& config, std::string_view key, size_t head_dim);

/// Returns 0 if the key is not set, which means no cap.
inline float read_soft_cap(const Config& config, std::string_view key) {
  return config.is_set(key) ? config.positive(key) : 0;
}

/// Refuses each of these settings that is switched on.
void refuse_if_set(const Config& config, std::initializer_list<std::string_view> keys);

}  // namespace pintpot
