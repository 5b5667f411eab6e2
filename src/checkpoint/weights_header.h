#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/pytorch/zip.h"
#include "checkpoint/repository.h"
#include "checkpoint/tensor.h"

namespace pintpot {

/// The header of one weights file. Each tensor's `file` is 0.
struct WeightsHeader {
  TensorMap tensors;
  /// In elements, for the tensors that are not row-major.
  std::map<std::string, Shape> strides;
  /// For a remote zip file: the guessed offsets, which are confirmed after the download.
  std::vector<ZipGuess> guesses;
  /// The heap that reading it took, beyond the result.
  uint64_t working_bytes = 0;
};

/// Reads and checks the header of a weights file in any format. Throws InputError.
WeightsHeader read_weights_header(Repository& repository, const std::string& name);

/// The same for a file that is known to be safetensors. `start` is its first bytes, as many as the caller has read.
WeightsHeader read_safetensors_header(Repository& repository, const std::string& name, std::string start);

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
