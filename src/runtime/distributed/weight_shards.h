#pragma once

#include <atomic>
#include <thread>

#include "os/memory.h"
#include "plan/weights.h"
#include "runtime/distributed/ranks.h"

namespace pintpot {

/// Sharded weights, as in ZeRO-3: holds this rank's shard, serves it on a thread, and fetches from the other ranks'.
/// It replaces the files byte for byte, so every encoding and every way of reading a weight works through it. Ranks
/// need not run in lockstep, and one with no examples only serves.
class WeightShards {
 public:
  /// Reads this rank's shard, and then waits at a barrier. Every rank has the same plan.
  WeightShards(const ShardPlan& plan, std::span<const File> files, Ranks& ranks);
  /// Goes on serving until every rank has reached this destructor.
  ~WeightShards();

  /// As File::read_covering(). Several threads may call it at once.
  const std::byte* read_covering(uint32_t file, uint64_t offset, uint64_t size, std::byte* buffer) const;

  uint64_t bytes_read() const { return bytes_read_; }
  uint64_t bytes_gathered() const { return bytes_gathered_; }

 private:
  /// Bytes of a file that lie in one place.
  struct Piece {
    uint64_t bytes;
    /// The rank that holds them, or nothing if they stay on the disk.
    std::optional<size_t> owner;
    /// Their offset in the owner's pool.
    uint64_t place;
  };
  /// A request for no bytes is the rank's last.
  struct Request {
    uint64_t place;
    uint64_t bytes;
    int32_t channel;
  };

  /// The piece that starts at `offset`, cut off at `end`.
  Piece piece_at(uint32_t file, uint64_t offset, uint64_t end) const;
  void read_from_disk(uint32_t file, uint64_t offset, uint64_t end, std::byte* buffer) const;
  void fill();
  void serve_requests() const;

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
