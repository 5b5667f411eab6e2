#include "plan/program_layout.h"

#include <algorithm>
#include <numeric>

#include "os/file.h"
#include "tensor/matrix.h"

namespace pintpot {
namespace {

/// Nodes [begin, end).
struct Stretch {
  size_t begin = SIZE_MAX;
  size_t end = 0;

  bool empty() const { return end == 0; }
  void add(size_t position) {
    begin = std::min(begin, position);
    end = position + 1;
  }
};

/// The memory of a value, of its views, and of the values that overwrite it in turn.
struct Storage {
  uint64_t bytes = 0;
  /// In the forward pass, and in the backward pass.
  std::array<Stretch, 2> uses;
  std::array<Stretch, 2> writes;
  bool is_parameter = false;

  bool is_saved() const { return !is_parameter && !uses[0].empty() && !uses[1].empty(); }
  bool is_loaded(size_t side) const { return is_parameter ? !uses[side].empty() : side == 1 && is_saved(); }
  bool is_stored(size_t side) const { return is_parameter ? !writes[side].empty() : side == 0 && is_saved(); }
};

class ProgramPlanner {
 public:
  ProgramPlanner(const Graph& graph, uint64_t window) : graph_(graph), window_(window), storage_(graph.values.size()) {}

  ProgramLayout lay_out(const RowCounts& rows, std::span<const uint64_t> parameter_offsets) {
    find_views();
    find_overwrites();
    // Direct reads and writes need whole pages.
    find_uses(rows, parameter_offsets.empty() ? 64 : kIoAlignment);
    measure_flow();
    std::vector<ValueId> saved;
    for (ValueId id = 0; id < storage_.size(); ++id) {
      if (const auto& parameter = graph_.values[id].parameter) {
        values_[id].home = {static_cast<size_t>(parameter->part), parameter_offsets[parameter->index]};
      }
      if (schedule(id) && storage_[id].is_saved()) saved.push_back(id);
    }
    // Multiples of the golden ratio, modulo 1, fall evenly however many are taken.
    std::ranges::stable_sort(saved, {},
                             [&](ValueId id) -> uint32_t { return storage_[id].uses[0].begin * 0x9E3779B9U; });
    for (const ValueId id : saved) {
      values_[id].home = {kSavedRegion, layout_.saved_bytes};
      layout_.saved_bytes += storage_[id].bytes;
    }
    place_blocks();
    std::ranges::stable_sort(layout_.moves, {}, [](const Move& move) { return std::pair(move.position, move.kind); });
    return std::move(layout_);
  }

 private:
  /// A stay in the arena, which serves sides [first_side, last_side].
  struct Block {
    Stretch stretch;
    ValueId value;
    size_t first_side;
    size_t last_side;
    uint64_t offset = 0;
  };

  /// Also sets the strides, since a view has that of the value it looks into.
  void find_views() {
    const auto unpadded = [&](ValueId id) { return graph_.values[id].width * dtype_bytes(graph_.values[id].dtype); };
    for (ValueId id = 0; id < graph_.values.size(); ++id) {
      const ValueInfo& value = graph_.values[id];
      values_.push_back({id, 0, value.parameter ? unpadded(id) : padded_stride(value.width, value.dtype)});
    }
    for (const Node& node : graph_.nodes) {
      if (node.op.traits().is_dense) values_[node.result()].stride = unpadded(node.result());
      if (const auto first = node.op.traits().view_from) {
        values_[node.result()] = values_[node.inputs[0]];
        values_[node.result()].first_byte += *first * sizeof(float);
      }
    }
  }

  /// An in-place op's result takes the memory of an input that nothing reads later, directly or through a view.
  void find_overwrites() {
    std::vector<size_t> last_read(values_.size());
    for (size_t at = 0; at < graph_.nodes.size(); ++at) {
      for (const ValueId input : graph_.nodes[at].inputs) {
        if (input != kNoValue) last_read[values_[input].owner] = at;
      }
    }
    for (const NamedValues* named : {&graph_.inputs, &graph_.outputs}) {
      for (const auto& [name, id] : *named) last_read[values_[id].owner] = SIZE_MAX;
    }
    for (size_t at = 0; at < graph_.nodes.size(); ++at) {
      const Node& node = graph_.nodes[at];
      const OpTraits traits = node.op.traits();
      if (!traits.in_place || traits.overwritten_input >= node.inputs.size()) continue;
      // A view has no last read of its own, so it is never overwritten.
      const ValueId input = node.inputs[traits.overwritten_input];
      if (input != kNoValue && last_read[input] == at && graph_.values[input].dtype == graph_.result(node).dtype) {
        values_[node.result()].owner = values_[input].owner;
      }
    }
    // A view of such a result moves with it.
    for (Placement& value : values_) value.owner = values_[value.owner].owner;
  }

  void find_uses(const RowCounts& rows, uint64_t alignment) {
    for (size_t at = 0; at < graph_.nodes.size(); ++at) {
      const Node& node = graph_.nodes[at];
      const size_t side = node.is_backward ? 1 : 0;
      for (const auto* operands : {&node.inputs, &node.outputs}) {
        for (const ValueId id : *operands) {
          if (id == kNoValue) continue;
          const ValueInfo& value = graph_.values[id];
          Storage& storage = storage_[values_[id].owner];
          storage.bytes =
              std::max(storage.bytes, round_up<uint64_t>(value.height(rows) * values_[id].stride, alignment));
          storage.is_parameter = value.parameter.has_value();
          storage.uses[side].add(at);
          if (operands == &node.outputs) storage.writes[side].add(at);
        }
      }
    }
    for (const auto& [name, id] : graph_.outputs) storage_[values_[id].owner].uses[0].add(graph_.backward_start() - 1);
    // Inputs stay in the caller's memory.
    for (const auto& [name, id] : graph_.inputs) storage_[id] = {};
  }

  /// The bytes that the nodes before each position need copied. It stands in for time.
  void measure_flow() {
    flow_.resize(graph_.nodes.size() + 1);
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

  /// Returns whether the value ever leaves the arena.
  bool schedule(ValueId id) {
    using enum Move::Kind;
    const Storage& storage = storage_[id];
    const std::array stretches = {with_copies(storage, 0), with_copies(storage, 1)};
    if (storage.is_saved() && stretches[1].begin <= stretches[0].end) {
      blocks_.push_back({{stretches[0].begin, storage.uses[1].end}, id, 0, 1});
      return false;
    }
    for (const size_t side : {0, 1}) {
      const Stretch& stretch = stretches[side];
      if (stretch.empty()) continue;
      blocks_.push_back({stretch, id, side, side});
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

  /// First fit: in the order of first use, each block takes the lowest gap among those that are still alive.
  void place_blocks() {
    std::ranges::stable_sort(blocks_, {}, [](const Block& block) { return block.stretch.begin; });
    const auto end_of = [&](const Block* block) { return block->offset + storage_[block->value].bytes; };
    // Sorted by offset.
    std::vector<const Block*> alive;
    for (Block& block : blocks_) {
      std::erase_if(alive, [&](const Block* other) { return other->stretch.end <= block.stretch.begin; });
      auto next = alive.begin();
      for (; next != alive.end() && (*next)->offset < end_of(&block); ++next) block.offset = end_of(*next);
      alive.insert(next, &block);
      for (size_t side = block.first_side; side <= block.last_side; ++side)
        values_[block.value].offsets[side] = block.offset;
      layout_.arena_bytes = std::max(layout_.arena_bytes, round_up(end_of(&block), kIoAlignment));
    }
  }

  const Graph& graph_;
  const uint64_t window_;
  std::vector<Storage> storage_;
  std::vector<uint64_t> flow_;
  std::vector<Block> blocks_;
  ProgramLayout layout_;
  std::vector<Placement>& values_ = layout_.values;
};

}  // namespace

ProgramLayout lay_out_program(const Graph& graph, const RowCounts& rows, std::span<const uint64_t> parameter_offsets,
                              uint64_t window) {
  return ProgramPlanner(graph, window).lay_out(rows, parameter_offsets);
}

}  // namespace pintpot
