#pragma once

#include <memory>
#include <vector>

#include "backends/memory_space.h"
#include "backends/shapes.h"
#include "ops/batch.h"
#include "plan/cache.h"
#include "util/function_ref.h"

namespace pintpot {

/// The states of the recurrent layers, resident or at the start of the overflow.
class StateCache {
 public:
  /// A slot is free again when its last reference goes.
  using Slot = std::shared_ptr<const SlotId>;
  enum class Use { kEveryPass, kSeldom };

  StateCache(const StatePlan& plan, MemorySpace& memory);

  const StatePlan& plan() const { return plan_; }

  /// The lowest free slot, which is the likeliest to be resident, or for a seldom use the highest.
  Slot allocate(Use use);

  /// Advances one layer's states segment by segment, so that each segment finds what earlier ones wrote. `advance` gets
  /// runs of rows, which end where a snapshot is due.
  void visit(size_t layer_index, std::span<const Segment> segments,
             FunctionRef<void(size_t first_row, size_t rows, const Carry&)> advance);

  uint64_t bytes_read() const { return bytes_read_; }

 private:
  using Layer = StatePlan::Layer;

  uint64_t offset_of(const Layer& layer, SlotId slot) const { return slot * plan_.slot_bytes + layer.offset; }
  /// Null if the layer is not resident.
  std::byte* resident_address(const Layer& layer, SlotId slot) const;
  void load(const Layer& layer, SlotId slot, std::byte* to);
  void save(const Layer& layer, const std::byte* from, SlotId slot) const;

  const StatePlan& plan_;
  MemorySpace& memory_;
  std::byte* const resident_;
  std::byte* const frame_;
  std::vector<std::weak_ptr<const SlotId>> slots_;
  /// For each layer of each slot, its number of committed positions.
  std::vector<size_t> committed_;
  uint64_t bytes_read_ = 0;
};

/// A sequence's slots. Copies share them, until one writes. A state cannot be cut back as pages can, so snapshots are
/// taken where another sequence will probably want to go on.
class StateTable {
 public:
  /// Gets ready for positions [first, end). A snapshot is taken shortly before `prefix_checkpoint`.
  void prepare(StateCache& cache, size_t first, size_t end, size_t prefix_checkpoint);
  /// For the segment that was last prepared.
  const StateMoves& moves() const { return moves_; }

  /// Says that another sequence has the same tokens up to `position`.
  void expect_fork(size_t position, size_t prefix_checkpoint);
  /// The last position, up to this one, from which a copy can go on.
  size_t last_resumable(size_t position) const;
  /// A copy that goes on from such a position.
  StateTable resumed_at(size_t position) const;

 private:
  struct Snapshot {
    size_t position;
    StateCache::Slot slot;
  };

  StateCache::Slot latest_;
  /// In order.
  std::vector<Snapshot> snapshots_;
  size_t fork_ = 0;
  StateMoves moves_;
};

}  // namespace pintpot
