#pragma once

#include <atomic>
#include <thread>

#include "os/memory.h"
#include "plan/shards.h"
#include "runtime/distributed/ranks.h"

namespace pintpot {

/// This rank's share of the weights, a thread that hands it out, and the way to the others' shares. It stands in for
/// the files, byte for byte, so every encoding and every way of reading a weight works through it. Ranks need not keep
/// in step: one with no rows only answers.
class WeightShards {
 public:
  /// Reads the share, and meets. Every rank has the same plan.
  WeightShards(const ShardPlan& plan, std::span<const File> files, Ranks& ranks);
  /// Goes on answering until every rank has come this far.
  ~WeightShards();

  /// As File::read_covering(). Several threads may call it at once.
  const std::byte* read_covering(uint32_t file, uint64_t offset, uint64_t size, std::byte* buffer) const;

  uint64_t bytes_read() const { return bytes_read_; }
  uint64_t bytes_gathered() const { return bytes_gathered_; }

 private:
  /// Bytes of a file that lie in one place.
  struct Stretch {
    uint64_t bytes;
    /// Nothing for the disk.
    std::optional<size_t> owner;
    /// In the owner's pool.
    uint64_t place;
  };
  /// No bytes: the rank will ask for nothing more.
  struct Request {
    uint64_t place;
    uint64_t bytes;
    int32_t channel;
  };

  /// The stretch from `offset`, which ends by `end`.
  Stretch stretch_at(uint32_t file, uint64_t offset, uint64_t end) const;
  void read_from_disk(uint32_t file, uint64_t offset, uint64_t end, std::byte* buffer) const;
  void fill();
  void answer_requests() const;

  const ShardPlan& plan_;
  const std::span<const File> files_;
  Ranks& ranks_;
  const Mapping pool_;
  mutable std::atomic<uint64_t> bytes_read_ = 0;
  mutable std::atomic<uint64_t> bytes_gathered_ = 0;
  mutable std::atomic<uint64_t> reads_ = 0;
  std::jthread server_;
};

}  // namespace pintpot
