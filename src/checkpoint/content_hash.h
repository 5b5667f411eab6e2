#pragma once

#include "checkpoint/adapter/adapter.h"
#include "pintpot/progress.h"

// Hashes that tell whether weights have changed. Training checkpoints store them, so their values must not change.
namespace pintpot {

/// What content_hash() takes while it runs.
constexpr uint64_t kContentHashBytes = 3 * kMiB;

/// Of every byte of the checkpoint's files, which are downloaded first if need be.
uint64_t content_hash(const Checkpoint& checkpoint, Progress& progress);
/// Also of the settings that decide what the weights do, such as lora_alpha.
uint64_t content_hash(const Adapter& adapter, Progress& progress);

}  // namespace pintpot
