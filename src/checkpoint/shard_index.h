#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "checkpoint/repository.h"

namespace pintpot {

/// Which file holds which tensor, from a *.index.json.
struct ShardIndex {
  /// The names of tensors, under the name in the repository of their shard.
  std::map<std::string, std::vector<std::string>> shards;
  /// The heap that this holds or took to read.
  uint64_t memory_bytes = 0;
};

/// Checks that every shard exists, inside the index's folder. Throws InputError.
ShardIndex read_shard_index(Repository& repository, const std::string& name);

}  // namespace pintpot
