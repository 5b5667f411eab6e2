#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "pintpot/system.h"

namespace pintpot::server {

/// Buffers a request or response body. What does not fit in memory spills to a scratch file, so a slow client never
/// holds memory that another needs. It is not thread-safe.
class Spool {
 public:
  /// Each spool may hold one block beyond the shared memory.
  static constexpr size_t kBlockBytes = 4096;

  /// The memory that spools share.
  class Room {
   public:
    Room(uint64_t bytes, std::optional<std::string> scratch)
        : blocks_(bytes / kBlockBytes), scratch_(std::move(scratch)) {}

   private:
    friend class Spool;

    const size_t blocks_;
    const std::optional<std::string> scratch_;
    std::atomic<size_t> taken_ = 0;
  };

  explicit Spool(Room& room) : room_(room) {}
  ~Spool() { clear(); }

  uint64_t size() const { return size_; }
  /// Throws Error if the scratch file cannot be written.
  void append(std::string_view bytes);
  /// Passes a range to `use`, one piece at a time.
  void read(uint64_t offset, uint64_t size, const std::function<void(std::string_view)>& use) const;
  void clear();

 private:
  using Block = std::array<char, kBlockBytes>;

  uint64_t memory_bytes() const { return blocks_.size() * kBlockBytes; }
  bool add_block();
  void overflow(std::string_view bytes);

  Room& room_;
  std::vector<std::unique_ptr<Block>> blocks_;
  /// The bytes that follow the blocks in memory.
  std::unique_ptr<ScratchFile> file_;
  uint64_t size_ = 0;
};

}  // namespace pintpot::server
