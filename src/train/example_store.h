#pragma once

#include "runtime/trainer.h"
#include "setup/token_spool.h"

namespace pintpot {

/// The examples of any number of rows, in a fixed amount of memory.
class ExampleStore {
 public:
  static constexpr uint64_t kMemoryBytes = 2 * SpilledBytes::kMemoryBytes;

  explicit ExampleStore(const Resources& resources) : entries_(resources), tokens_(resources) {}

  size_t size() const { return entries_.size() / sizeof(Entry); }
  uint64_t bytes() const { return entries_.size() + tokens_.size(); }
  /// Of all the tokens and targets, in order.
  uint64_t hash() const { return hash_; }

  void add(const Example& example);
  Example at(size_t index) const;

 private:
  struct Entry {
    uint64_t offset;
    uint32_t tokens;
    uint32_t source;
    double margin;
  };

  SpilledBytes entries_;
  SpilledBytes tokens_;
  uint64_t hash_ = 0;
};

}  // namespace pintpot
