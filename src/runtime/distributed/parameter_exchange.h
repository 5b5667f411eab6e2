#pragma once

#include <atomic>

#include "runtime/distributed/ranks.h"
#include "runtime/memory/regions.h"

namespace pintpot {

/// Moves the parameters' numbers between ranks. Every rank has all values and makes all gradients. Each chunk has an
/// owner, which sums its gradients, keeps its moments, and updates it. With one rank, there is nothing to move.
class ParameterExchange {
 public:
  ParameterExchange(const Program& training, const TrainingLayout& layout, Regions& regions, Ranks& ranks);

  /// Runs `passes`, while another thread adds the other ranks' gradients to the owner's, in a fixed order. It takes up
  /// a chunk once reach() says that the passes are done with it, or once they have ended.
  void sum_gradients_during(FunctionRef<void()> passes);
  /// The last pass is at this instruction, and has made the copies that are due before it.
  void reach(size_t position);

  /// Gives every rank the owners' values.
  void spread_values();

  /// Runs `body` on the first rank, where view() and save() then reach the others, which wait.
  void lead(FunctionRef<void()> body);
  /// As those of Regions, but by a chunk's place among all, wherever it is kept.
  std::byte* view(RegionPlace place, uint64_t bytes, std::byte* buffer);
  void save(RegionPlace place, uint64_t bytes, std::byte* buffer);

 private:
  /// A chunk of each rank's.
  struct Stripe {
    uint64_t offset;
    /// The position from which a pass leaves its gradients alone.
    size_t final_at;
  };
  /// A chunk, or part of one, to send or to take. No bytes: the first rank is done.
  struct Order {
    RegionPlace place;
    uint64_t bytes;
    bool saves;
  };

  static std::vector<Stripe> stripes_in_order(const Program& training, const TrainingLayout& layout);
  std::byte* room(size_t index) const { return rooms_.data() + index * kChunkBytes; }
  /// Empty beyond the end.
  std::span<std::byte> load(Part part, const Stripe& stripe, size_t owner, std::byte* room);
  void keep(Part part, const Stripe& stripe, size_t owner, std::byte* room);
  void sum(const Stripe& stripe);
  void order(size_t rank, Order order, std::byte* data);
  void obey();
  /// The other ranks count on our part in an exchange, so a failure of the scratch file is kept until its end.
  void deferring_failure(FunctionRef<void()> body);
  void throw_failure();

  const TrainingLayout& layout_;
  Regions& regions_;
  Ranks& ranks_;
  /// In the order in which the backward pass finishes them, which is the same on every rank.
  const std::vector<Stripe> stripes_;
  std::atomic<size_t> final_stripes_ = 0;
  const Mapping rooms_;
  bool leads_ = false;
  std::exception_ptr failure_;
};

}  // namespace pintpot
