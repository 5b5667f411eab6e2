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

  /// Where a range of a file lies. Throws InputError if the file ends before it does.
  const std::byte* find(size_t file, uint64_t offset, uint64_t size) const;

  /// Only during `body` may the bytes be read, from any thread. Pages that are gone then read as zeros rather than end
  /// the process, and it throws InputError afterwards. The handler of SIGBUS is ours for just that long.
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
