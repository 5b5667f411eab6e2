#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "os/file.h"

// What processes on one machine have in common.
namespace pintpot {

/// An id that is equal for all processes that share one RAM, in containers or not.
std::string machine_identity();
/// An id that is equal for the processes of a machine that may run on the same cores.
std::string allowed_cores();

/// An open file, as another process on the machine can find it even if it has no name.
struct FileAddress {
  explicit FileAddress(const File& file);
  FileAddress() = default;

  /// For uncached reading. Nothing if it is out of reach, as it is from another container.
  std::optional<File> open() const;

  int64_t process = 0;
  int64_t descriptor = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
};

}  // namespace pintpot
