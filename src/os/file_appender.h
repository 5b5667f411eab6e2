#pragma once

#include <functional>
#include <future>
#include <span>

#include "os/file.h"
#include "os/memory.h"

namespace pintpot {

/// Writes pieces of any size to an uncached file, one block on another thread while the next fills.
class FileAppender {
 public:
  using Observer = std::function<void(std::span<const std::byte>)>;

  static constexpr uint64_t kBlockBytes = kMiB;
  /// The memory for the blocks and for the thread's stack, heap and code.
  static constexpr uint64_t kMemoryBytes = 2 * kBlockBytes + 768 * kKiB;

  /// `offset` is a multiple of kIoAlignment. `observe` sees every byte in order, on the thread that writes.
  explicit FileAppender(const File& file, uint64_t offset = 0, Observer observe = {});

  void append(std::span<const std::byte> bytes);
  /// Writes what is left and ends the file there.
  void finish();

 private:
  void write_block();

  const File& file_;
  Observer observe_;
  Mapping filling_{kBlockBytes};
  Mapping writing_{kBlockBytes};
  uint64_t offset_;
  uint64_t filled_ = 0;
  // Declared last, so that its destructor waits for the write before the blocks are freed.
  std::future<void> written_;
};

}  // namespace pintpot
