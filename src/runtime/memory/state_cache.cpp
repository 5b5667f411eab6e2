#include "runtime/memory/state_cache.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace pintpot {
namespace {

/// Saving a state costs as much as computing several tokens, so a snapshot must spare at least this many.
constexpr size_t kFewestSparedPositions = 32;

/// A chat template may change its last few tokens once the answer has come, for example by dropping a "<think>".
size_t snapshot_before(size_t prefix_checkpoint) {
  constexpr size_t kChangingTokens = 8;
  return round_down(prefix_checkpoint - std::min(prefix_checkpoint, kChangingTokens), kPageTokens);
}

}  // namespace

StateCache::StateCache(const StatePlan& plan, MemorySpace& memory)
    : plan_(plan),
      memory_(memory),
      resident_(memory.allocate(plan.resident_bytes)),
      frame_(memory.allocate(plan.frame_bytes)),
      slots_(plan.slots),
      committed_(plan.slots * plan.layers.size()) {}

StateCache::Slot StateCache::allocate(Use use) {
  for (size_t i = 0; i < slots_.size(); ++i) {
    const SlotId id = use == Use::kEveryPass ? i : slots_.size() - 1 - i;
    if (!slots_[id].expired()) continue;
    Slot slot = std::make_shared<SlotId>(id);
    slots_[id] = slot;
    return slot;
  }
  throw std::logic_error("a job took more recurrent states than it declared");
}

std::byte* StateCache::resident_address(const Layer& layer, SlotId slot) const {
  const uint64_t offset = offset_of(layer, slot);
  return plan_.is_resident(offset, layer.bytes) ? resident_ + offset : nullptr;
}

void StateCache::load(const Layer& layer, SlotId slot, std::byte* to) {
  if (const std::byte* from = resident_address(layer, slot)) {
    if (from != to) memory_.copy(to, from, layer.bytes);
    return;
  }
  memory_.read(offset_of(layer, slot) - plan_.skipped_bytes(), {to, layer.bytes});
  bytes_read_ += layer.bytes;
}

void StateCache::save(const Layer& layer, const std::byte* from, SlotId slot) const {
  if (std::byte* to = resident_address(layer, slot)) {
    if (from != to) memory_.copy(to, from, layer.bytes);
    return;
  }
  memory_.write(offset_of(layer, slot) - plan_.skipped_bytes(), {from, layer.bytes});
}

void StateCache::visit(size_t layer_index, std::span<const Segment> segments,
                       FunctionRef<void(size_t, size_t, const Carry&)> advance) {
  for (const Segment& segment : segments) {
    const StateMoves& moves = segment.states;
    if (segment.first_position > 0 && !moves.from)
      throw std::logic_error("a segment was not made by PageTable::segment()");
    if (!moves.to) {
      advance(segment.first_row, segment.rows, {});
      continue;
    }
    const Layer& layer = plan_.layers[layer_index];
    std::byte* place = resident_address(layer, *moves.to);
    if (place == nullptr) place = frame_;
    size_t committed = 0;
    if (segment.first_position > 0) {
      load(layer, *moves.from, place);
      committed = committed_[*moves.from * plan_.layers.size() + layer_index];
    }
    if (committed > segment.first_position) throw std::logic_error("a segment starts among its committed positions");

    size_t position = segment.first_position;
    const auto advance_and_save = [&](size_t end, SlotId slot) {
      const size_t was_committed = std::exchange(committed, std::clamp(segment.committed, committed, end));
      if (end - committed > plan_.most_uncommitted)
        throw std::logic_error("a segment exceeds Limits::most_uncommitted");
      if (end > position) {
        advance(segment.first_row + position - segment.first_position, end - position,
                {place, plan_.most_uncommitted, position, was_committed, committed});
      }
      position = end;
      committed_[slot * plan_.layers.size() + layer_index] = committed;
      save(layer, place, slot);
    };
    for (const StateMoves::Snapshot& snapshot : moves.snapshots) advance_and_save(snapshot.position, snapshot.slot);
    advance_and_save(segment.first_position + segment.rows, *moves.to);
  }
}

void StateTable::prepare(StateCache& cache, size_t first, size_t end, size_t prefix_checkpoint) {
  if (cache.plan().layers.empty()) return;
  std::erase_if(snapshots_, [&](const Snapshot& snapshot) { return snapshot.position > first; });
  moves_ = {};
  if (latest_) moves_.from = *latest_;
  // A slot released here keeps its contents until this segment has run, since only later segments can take it.
  if (latest_.use_count() != 1) {
    latest_.reset();
    latest_ = cache.allocate(StateCache::Use::kEveryPass);
  }
  moves_.to = *latest_;
  for (const size_t position : {fork_, snapshot_before(prefix_checkpoint)}) {
    const size_t previous = snapshots_.empty() ? 0 : snapshots_.back().position;
    if (position <= first || position > end || position < previous + kFewestSparedPositions) continue;
    if (snapshots_.size() == StatePlan::kSnapshots) snapshots_.erase(snapshots_.begin());
    snapshots_.push_back({position, cache.allocate(StateCache::Use::kSeldom)});
    moves_.snapshots.push_back({position, *snapshots_.back().slot});
  }
}

void StateTable::expect_fork(size_t position, size_t prefix_checkpoint) {
  position = round_down(position, kPageTokens);
  if (position < snapshot_before(prefix_checkpoint)) fork_ = std::max(fork_, position);
}

size_t StateTable::last_resumable(size_t position) const {
  if (!latest_) return position;
  const auto after = std::ranges::upper_bound(snapshots_, position, {}, &Snapshot::position);
  return after == snapshots_.begin() ? 0 : std::prev(after)->position;
}

StateTable StateTable::resumed_at(size_t position) const {
  StateTable copy;
  for (const Snapshot& snapshot : snapshots_) {
    if (snapshot.position <= position) copy.snapshots_.push_back(snapshot);
    if (snapshot.position == position) copy.latest_ = snapshot.slot;
  }
  return copy;
}

}  // namespace pintpot
