#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "checkpoint/recipe.h"
#include "os/memory.h"
#include "util/function_ref.h"

namespace pintpot {

/// Holds what all rows of a matrix need, such as a right factor, so that the workers that work on it load it once.
class OperandCache {
 public:
  /// A matrix within a tensor.
  using Key = std::pair<const Recipe*, uint64_t>;

  OperandCache(size_t slots, uint64_t slot_bytes);

  /// Calls `use` with the key's operands, after `fill` if no slot has them. Waits while every slot is in use.
  void with(const Key& key, FunctionRef<void(float*)> fill, FunctionRef<void(float*)> use);

 private:
  struct Slot {
    Mapping memory;
    Key key{};
    bool is_filled = false;
    size_t users = 0;
    uint64_t last_use = 0;
  };

  /// Returns a filled slot with this key, or else an idle one that the caller must fill, or null if the caller must
  /// wait.
  Slot* choose(const Key& key);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Slot> slots_;
  uint64_t clock_ = 0;
};

}  // namespace pintpot
