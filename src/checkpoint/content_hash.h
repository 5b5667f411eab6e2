#pragma once

#include "checkpoint/adapter/adapter.h"
#include "pintpot/progress.h"

// Hashes that tell whether weights have changed. Training checkpoints store them, so their values must not change.
namespace pintpot {

/// The memory that content_hash() needs.
constexpr uint64_t kContentHashBytes = 3 * kMiB;

/// Hashes every byte of the checkpoint's files, downloading them if need be.
uint64_t content_hash(const Checkpoint& checkpoint, Progress& progress);
/// Also hashes the settings that affect the result, such as lora_alpha.
uint64_t content_hash(const Adapter& adapter, Progress& progress);

}  // namespace pintpot
