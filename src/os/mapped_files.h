#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "os/memory.h"
#include "util/function_ref.h"

namespace pintpot {

/// Files that are mapped whole, and that another process may truncate or overwrite. They must outlive this object.
class MappedFiles {
 public:
  explicit MappedFiles(std::span<const File> files);

  const Mapping& operator[](size_t file) const { return mappings_[file]; }

  /// The address of a range of a file. Throws InputError if the range is beyond the file's end.
  const std::byte* find(size_t file, uint64_t offset, uint64_t size) const;

  /// The mapped bytes may be read only during `body`, from any thread. A SIGBUS handler is installed for that long, so
  /// that a truncated file reads as zeros instead of ending the process. InputError is then thrown afterwards.
  void while_reading(FunctionRef<void()> body) const;

 private:
  class Watch;

  void check_unchanged() const;

  static constexpr size_t kNoFile = SIZE_MAX;

  std::span<const File> files_;
  std::vector<Mapping> mappings_;
  mutable std::atomic<size_t> lost_file_ = kNoFile;
};

}  // namespace pintpot
