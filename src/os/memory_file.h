#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "os/file.h"

namespace pintpot {

/// A file in RAM that has a path, for readers of files, and vanishes with the process. Count its size in the budget.
class MemoryFile {
 public:
  /// `label` is what messages call it.
  explicit MemoryFile(const std::string& label);

  void append(std::string_view bytes);
  uint64_t size() const { return size_; }
  /// It holds all that has been appended, and lasts as long as this object.
  Path path() const;

 private:
  std::unique_ptr<FILE, int (*)(FILE*)> stream_;
  uint64_t size_ = 0;
};

/// How messages name a file: by its path, or by a MemoryFile's label.
std::string label_of(const Path& path);

}  // namespace pintpot
