#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "checkpoint/safetensors_writer.h"
#include "os/memory.h"

namespace pintpot {

/// Gathers the scales of the matrices being encoded and makes their tails, so that weights are read only once.
///
/// Matrices take the slots in the file's order. A lane waits only for bytes that lie before its own, which other lanes
/// have already claimed, so the earliest lane never waits.
class TailStore {
 public:
  TailStore(size_t slots, uint64_t slot_bytes);

  /// 0 for a recipe with no tail.
  static uint64_t slot_bytes(const Recipe& recipe);

  /// Before each file.
  void begin(const FileLayout& layout);
  /// After a lane has failed: ends every wait, and makes the calls below do nothing.
  void abandon();

  /// Where the recipe's scales go, once a slot is free for it. Null if abandoned.
  float* scales(const Recipe& recipe);
  /// Says that the scales of so many more bytes of codes are there.
  void add_codes(const Recipe& recipe, uint64_t bytes);
  /// Copies a part of the tail, once all the codes are made. Each byte is taken once.
  void take_tail(const Recipe& recipe, uint64_t offset, std::span<std::byte> out);

 private:
  struct Slot {
    Mapping memory;
    /// The index in `order_` of the recipe that it serves.
    size_t turn = 0;
    /// Of that recipe, codes and then tail.
    uint64_t finished_bytes = 0;
    bool has_tail = false;
  };

  /// Null if abandoned.
  Slot* await(const Recipe& recipe, bool needs_tail);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Slot> slots_;
  std::vector<const Recipe*> order_;
  bool is_abandoned_ = false;
};

}  // namespace pintpot
