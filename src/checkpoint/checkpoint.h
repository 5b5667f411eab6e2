#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/repository.h"
#include "checkpoint/tensor.h"

namespace pintpot {

/// The tensors of a model or an adapter, known from headers alone: no weight is read or downloaded until open().
class Checkpoint {
 public:
  enum class Kind { kModel, kAdapter };

  /// Finds the weights files and checks their headers. Throws InputError, naming the file and the cause.
  explicit Checkpoint(Location location, Kind kind = Kind::kModel);

  Repository& repository() const { return *location_.repository; }
  /// Names in the repository.
  const std::vector<std::string>& files() const { return files_; }
  const TensorMap& tensors() const { return tensors_; }
  /// Null if absent.
  const StoredTensor* find(std::string_view name) const;

  /// What open() would still download.
  uint64_t missing_bytes() const;
  /// Every weights file, uncached, downloaded first if need be. Checks the disk space before it starts.
  std::vector<File> open() const;

  /// The heap that this object holds or took while reading headers. The same on every run.
  uint64_t memory_bytes() const { return memory_bytes_; }

 private:
  Location location_;
  std::vector<std::string> files_;
  TensorMap tensors_;
  uint64_t memory_bytes_ = 0;
};

}  // namespace pintpot
