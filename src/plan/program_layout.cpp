#include "plan/program_layout.h"

#include <algorithm>
#include <numeric>

#include "os/file.h"
#include "plan/first_fit.h"

namespace pintpot {
namespace {

/// Instructions [begin, end).
struct Stretch {
  size_t begin = SIZE_MAX;
  size_t end = 0;

  bool empty() const { return end == 0; }
  void add(size_t position) {
    begin = std::min(begin, position);
    end = position + 1;
  }
};

/// The memory of a buffer, and of those that overwrite it in turn.
struct Storage {
  uint64_t bytes = 0;
  /// On each side of the turn.
  std::array<Stretch, 2> uses;
  std::array<Stretch, 2> writes;
  bool is_factor = false;

  bool is_saved() const { return !is_factor && !uses[0].empty() && !uses[1].empty(); }
  bool is_loaded(size_t side) const { return is_factor ? !uses[side].empty() : side == 1 && is_saved(); }
  bool is_stored(size_t side) const { return is_factor ? !writes[side].empty() : side == 0 && is_saved(); }
};

class ProgramPlanner {
 public:
  ProgramPlanner(const Program& program, const RowCounts& rows, uint64_t window)
      : program_(program), window_(window), owners_(program.buffers.size()), storage_(program.buffers.size()) {
    find_storage(rows);
    measure_flow();
  }

  ProgramLayout lay_out(const std::vector<uint64_t>& parameter_offsets) {
    layout_.buffers.resize(storage_.size());
    std::vector<BufferId> saved;
    for (BufferId id = 0; id < storage_.size(); ++id) {
      if (const auto& factor = program_.buffers[id].factor) {
        layout_.buffers[id].home = {static_cast<size_t>(factor->part), parameter_offsets[factor->parameter]};
      }
      if (schedule(id) && storage_[id].is_saved()) saved.push_back(id);
    }
    // Multiples of the golden ratio, modulo 1, fall evenly however many are taken.
    std::ranges::sort(saved, {}, [](BufferId id) { return id * 0x9E3779B9U; });
    for (const BufferId id : saved) {
      layout_.buffers[id].home = {kSavedRegion, layout_.saved_bytes};
      layout_.saved_bytes += storage_[id].bytes;
    }
    place_tenancies();
    for (BufferId id = 0; id < storage_.size(); ++id) layout_.buffers[id] = layout_.buffers[owners_[id]];
    std::ranges::stable_sort(layout_.moves, {}, [](const Move& move) { return std::pair(move.position, move.kind); });
    return std::move(layout_);
  }

 private:
  /// A stay in the arena, which serves sides [first_side, last_side].
  struct Tenancy {
    Stretch stretch;
    BufferId buffer;
    size_t first_side;
    size_t last_side;
  };

  void find_storage(const RowCounts& rows) {
    const std::vector<Instruction>& instructions = program_.instructions;
    std::vector<size_t> last_read(storage_.size());
    for (size_t at = 0; at < instructions.size(); ++at) {
      for (const BufferId input : instructions[at].inputs) {
        if (input != kNoBuffer) last_read[input] = at;
      }
    }
    std::iota(owners_.begin(), owners_.end(), 0);
    for (size_t at = 0; at < instructions.size(); ++at) {
      const Instruction& instruction = instructions[at];
      if (const BufferId first = instruction.op.traits().in_place ? instruction.inputs[0] : kNoBuffer;
          first != kNoBuffer && last_read[first] == at &&
          program_.buffers[first].dtype == program_.buffers[instruction.outputs[0]].dtype) {
        owners_[instruction.outputs[0]] = owners_[first];
      }
      const size_t side = at > program_.turn ? 1 : 0;
      for (const auto* operands : {&instruction.inputs, &instruction.outputs}) {
        for (const BufferId id : *operands) {
          if (id == kNoBuffer) continue;
          const Buffer& buffer = program_.buffers[id];
          Storage& storage = storage_[owners_[id]];
          storage.bytes = round_up(buffer.height(rows) * buffer.stride(), kIoAlignment);
          storage.is_factor = buffer.factor.has_value();
          storage.uses[side].add(at);
          if (operands == &instruction.outputs) storage.writes[side].add(at);
        }
      }
    }
  }

  /// The bytes that the instructions before each position need copied. It stands in for time.
  void measure_flow() {
    flow_.resize(program_.instructions.size() + 1);
    for (const Storage& storage : storage_) {
      for (const size_t side : {0, 1}) {
        if (storage.is_loaded(side)) flow_[storage.uses[side].begin + 1] += storage.bytes;
        if (storage.is_stored(side)) flow_[storage.writes[side].end] += storage.bytes;
      }
    }
    std::partial_sum(flow_.begin(), flow_.end(), flow_.begin());
  }

  Stretch with_copies(const Storage& storage, size_t side) const {
    Stretch stretch = storage.uses[side];
    if (storage.is_loaded(side)) {
      const uint64_t due = flow_[stretch.begin + 1];
      const size_t earliest = std::ranges::lower_bound(flow_, due - std::min(due, window_)) - flow_.begin();
      stretch.begin = std::min(stretch.begin, earliest);
    }
    if (storage.is_stored(side)) {
      const uint64_t ready = flow_[storage.writes[side].end - 1];
      stretch.end = std::max<size_t>(stretch.end, std::ranges::upper_bound(flow_, ready + window_) - flow_.begin() - 1);
    }
    return stretch;
  }

  /// Returns whether the buffer ever leaves the arena.
  bool schedule(BufferId id) {
    using enum Move::Kind;
    const Storage& storage = storage_[id];
    const std::array stretches = {with_copies(storage, 0), with_copies(storage, 1)};
    if (storage.is_saved() && stretches[1].begin <= stretches[0].end) {
      tenancies_.push_back({{stretches[0].begin, storage.uses[1].end}, id, 0, 1});
      return false;
    }
    for (const size_t side : {0, 1}) {
      const Stretch& stretch = stretches[side];
      if (stretch.empty()) continue;
      tenancies_.push_back({stretch, id, side, side});
      if (storage.is_loaded(side)) {
        layout_.moves.push_back({stretch.begin, kBeginLoad, id, side});
        layout_.moves.push_back({storage.uses[side].begin, kEndLoad, id, side});
      }
      if (storage.is_stored(side)) {
        layout_.moves.push_back({storage.writes[side].end, kBeginStore, id, side});
        layout_.moves.push_back({stretch.end, kEndStore, id, side});
      }
    }
    return true;
  }

  void place_tenancies() {
    std::ranges::stable_sort(tenancies_, {}, [](const Tenancy& tenancy) { return tenancy.stretch.begin; });
    FirstFit arena;
    for (const auto& [stretch, id, first_side, last_side] : tenancies_) {
      const uint64_t offset = arena.place(storage_[id].bytes, stretch.begin, stretch.end - 1);
      for (size_t side = first_side; side <= last_side; ++side) layout_.buffers[id].offsets[side] = offset;
    }
    layout_.arena_bytes = arena.bytes();
  }

  const Program& program_;
  const uint64_t window_;
  /// For each buffer, the one whose storage it has.
  std::vector<BufferId> owners_;
  std::vector<Storage> storage_;
  std::vector<uint64_t> flow_;
  std::vector<Tenancy> tenancies_;
  ProgramLayout layout_;
};

}  // namespace

ProgramLayout lay_out_program(const Program& program, const RowCounts& rows,
                              const std::vector<uint64_t>& parameter_offsets, uint64_t window) {
  return ProgramPlanner(program, rows, window).lay_out(parameter_offsets);
}

}  // namespace pintpot
