#pragma once

#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

// An adapter that was trained over other adapters holds copies of them. They are listed in a separate file, since peft
// warns about unknown keys in adapter_config.json.
namespace pintpot {

constexpr const char* kFrozenRecordFile = "frozen_adapters.json";

/// The subfolder of the copy that is applied `index`-th, from 0.
std::string frozen_folder(size_t index);

/// The text of the record, given where each copy came from.
std::string frozen_record(const std::vector<std::string>& sources);

/// The adapters to apply before the one at `location`, in order. Throws InputError.
std::vector<Location> frozen_beneath(const Location& location);

/// A hash of the headers and of samples of the data, which tells one set of weights from another.
uint64_t fingerprint(const Checkpoint& checkpoint);

}  // namespace pintpot
