#pragma once

#include <optional>

#include "base/file.h"

namespace pintpot {

/// An advisory lock between processes, the kind that Python's filelock takes. Released on destruction.
class FileLock {
 public:
  explicit FileLock(Path path) : path_(std::move(path)) {}

  /// False while another holds it. True on a file system that has no locks.
  bool try_lock();

 private:
  Path path_;
  std::optional<File> file_;
};

}  // namespace pintpot
