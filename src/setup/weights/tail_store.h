#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "checkpoint/safetensors_writer.h"
#include "os/memory.h"

namespace pintpot {

/// Collects the scales of the matrices being encoded and builds their tails (the bytes that follow the codes), so that
/// weights are read only once.
///
/// Matrices take the slots in the file's order. A worker waits only for bytes that lie before its own, which other
/// workers have already claimed, so the earliest worker never waits.
class TailStore {
 public:
  TailStore(size_t slots, uint64_t slot_bytes);

  /// Returns 0 for a recipe with no tail.
  static uint64_t slot_bytes(const Recipe& recipe);

  /// Call it before each file.
  void begin(const FileLayout& layout);
  /// Call it after a worker has failed. It ends every wait, and makes the calls below do nothing.
  void abandon();

  /// Where the recipe's scales go, once a slot is free for it. Null if abandoned.
  float* scales(const Recipe& recipe);
  /// Records that `bytes` more bytes of codes, and their scales, are done.
  void add_codes(const Recipe& recipe, uint64_t bytes);
  /// Copies a part of the tail, once all the codes are made. Each byte is taken once.
  void take_tail(const Recipe& recipe, uint64_t offset, std::span<std::byte> out);

 private:
  struct Slot {
    Mapping memory;
    /// The index in `order_` of the recipe that it serves.
    size_t turn = 0;
    /// That recipe's finished bytes: its codes and then its tail.
    uint64_t finished_bytes = 0;
    bool has_tail = false;
  };

  /// Waits for the recipe's slot. Returns null if abandoned.
  Slot* await(const Recipe& recipe, bool needs_tail);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Slot> slots_;
  std::vector<const Recipe*> order_;
  bool is_abandoned_ = false;
};

}  // namespace pintpot
