#pragma once

#include <string>

#include "checkpoint/adapter/tune_record.h"
#include "util/json.h"

namespace pintpot {

/// The README.md of a trained adapter: how to load it over its `frozen` adapters, and a table of `facts`.
std::string model_card(const Config& adapter_config, const TuneRecord& record, std::span<const int32_t> stop_tokens,
                       size_t frozen, const Json& facts);

}  // namespace pintpot
