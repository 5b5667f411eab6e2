#pragma once

#include <optional>

#include "os/file.h"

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

/// An advisory lock on a name in a folder, which leaves no file behind. It excludes only processes on this machine.
class NameLock {
 public:
  explicit NameLock(const Path& path);
  NameLock(const NameLock&) = delete;
  ~NameLock();

  /// False while another holds it. True where the folder cannot be locked.
  bool try_lock() const;

 private:
  int folder_;
  int64_t byte_;
};

}  // namespace pintpot
