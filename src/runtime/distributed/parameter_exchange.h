#pragma once

#include <atomic>

#include "runtime/distributed/ranks.h"
#include "runtime/memory/regions.h"

namespace pintpot {

/// Data parallelism with sharded optimizer state, as in ZeRO-1. Every rank has all values and computes all gradients.
/// Each chunk has an owner, which sums its gradients, keeps its moments, and updates it. With one rank, there is
/// nothing to move.
class ParameterExchange {
 public:
  ParameterExchange(const Graph& training, const TrainingPlan& layout, Regions& regions, Ranks& ranks);

  /// Runs `passes`, while another thread adds the other ranks' gradients to the owner's, in a fixed order. It takes up
  /// a chunk once reach() says that the passes are done with it, or once they have ended.
  void sum_gradients_during(FunctionRef<void()> passes);
  /// Says that the last pass has reached this step, and has finished the copies that are due before it.
  void reach(size_t position);

  /// Gives every rank the owners' values.
  void broadcast_values();

  /// Runs `body` on the first rank, where view() and save() then reach the others, which wait.
  void lead(FunctionRef<void()> body);
  /// Like Regions::view() and save(), but with offsets that count the chunks of all ranks.
  std::byte* view(RegionPlace place, uint64_t bytes, std::byte* buffer);
  void save(RegionPlace place, uint64_t bytes, std::byte* buffer);

 private:
  /// Consecutive chunks, one for each rank.
  struct Stripe {
    uint64_t offset;
    /// The step from which a pass no longer changes these gradients.
    size_t final_at;
  };
  /// Tells a rank to send or to store part of a chunk. A command for no bytes says that the first rank is done.
  struct Command {
    RegionPlace place;
    uint64_t bytes;
    bool saves;
  };

  static std::vector<Stripe> stripes_in_order(const Graph& training, const TrainingPlan& layout);
  std::byte* buffer_at(size_t index) const { return buffers_.data() + index * kChunkBytes; }
  /// Returns nothing for a chunk beyond the end of the parameters.
  std::span<std::byte> load(Part part, const Stripe& stripe, size_t owner, std::byte* buffer);
  void keep(Part part, const Stripe& stripe, size_t owner, std::byte* buffer);
  void sum(const Stripe& stripe);
  void command(size_t rank, Command command, std::byte* data);
  void follow_leader();
  /// The other ranks count on our part in an exchange, so a failure of the scratch file is kept until its end.
  void deferring_failure(FunctionRef<void()> body);
  void throw_failure();

  const TrainingPlan& layout_;
  Regions& regions_;
  Ranks& ranks_;
  /// In the order in which the backward pass finishes them, which is the same on every rank.
  const std::vector<Stripe> stripes_;
  std::atomic<size_t> final_stripes_ = 0;
  const Mapping buffers_;
  bool leads_ = false;
  std::exception_ptr failure_;
};

}  // namespace pintpot
