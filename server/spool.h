#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string_view>
#include <vector>

#include "os/file.h"
#include "util/function_ref.h"

namespace pintpot::server {

/// Bytes that have come from a client, or wait for one. What memory has no room for goes to a scratch file, so a slow
/// client never holds anything that another needs. It is for one thread at a time.
class Spool {
 public:
  /// Every spool may have one block beyond the room.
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
  /// Shows `use` a range, a part at a time.
  void read(uint64_t offset, uint64_t size, FunctionRef<void(std::string_view)> use) const;
  void clear();

 private:
  using Block = std::array<char, kBlockBytes>;

  uint64_t memory_bytes() const { return blocks_.size() * kBlockBytes; }
  bool add_block();
  void overflow(std::string_view bytes);

  Room& room_;
  std::vector<std::unique_ptr<Block>> blocks_;
  /// What follows the blocks.
  std::optional<File> file_;
  uint64_t size_ = 0;
};

}  // namespace pintpot::server
