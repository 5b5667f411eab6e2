#include "os/file.h"
#include "plan/weights.h"
#include "util/thread_pool.h"

namespace pintpot {
namespace {

std::vector<ShardPlan::Extent> extents_left_on_disk(const Graph& graph, const WeightPlan& weights) {
  std::vector<bool> is_table(graph.weights.size());
  for (const Node& node : graph.nodes) {
    if (node.op.traits().weight == WeightUse::kRows) is_table[*node.weight] = true;
  }
  std::vector<ShardPlan::Extent> extents;
  for (WeightId id = 0; id < graph.weights.size(); ++id) {
    const Weight& weight = graph.weights[id];
    const WeightHome& home = weights.homes[id];
    const bool is_left = weights.experts.has(id) ? weights.experts.resident_fraction() < 1
                         : home.panels > 0       ? home.resident_panels < home.panels
                                                 : is_table[id];
    if (!is_left) continue;
    const Rectangle next = home.panels > 0 ? home.part(weight, home.resident_panels) : Rectangle();
    const Rectangle rest{next.first_row, weight.rows - next.first_row, next.first_column,
                         weight.columns - next.first_column};
    for (const auto& [file, offset, bytes, _] : ranges_of(weight, rest)) {
      if (bytes > 0) extents.push_back({file, round_down(offset, kIoAlignment), covering_bytes(offset, bytes)});
    }
  }
  return extents;
}

std::vector<ShardPlan::Extent> joined_extents(std::vector<ShardPlan::Extent> extents) {
  std::ranges::sort(extents, {}, [](const ShardPlan::Extent& one) { return std::pair(one.file, one.offset); });
  std::vector<ShardPlan::Extent> joined;
  for (ShardPlan::Extent extent : extents) {
    ShardPlan::Extent* last = joined.empty() ? nullptr : &joined.back();
    if (last != nullptr && last->file == extent.file && extent.offset <= last->offset + last->bytes) {
      last->bytes = std::max(last->bytes, extent.offset + extent.bytes - last->offset);
    } else {
      extent.start = last != nullptr ? last->start + last->bytes : 0;
      joined.push_back(extent);
    }
  }
  joined.shrink_to_fit();
  return joined;
}

}  // namespace

ShardPlan shard_weights(const Graph& graph, const WeightPlan& weights, size_t ranks, uint64_t room) {
  // There are enough blocks for the shards to be even, and none is longer than a network link needs to be efficient.
  constexpr uint64_t kLeastBlocksEach = 16;
  constexpr uint64_t kLongestBlock = kMiB;
  if (!weights.reads_every_pass()) return {};

  ShardPlan plan{joined_extents(extents_left_on_disk(graph, weights))};
  const uint64_t total = plan.extents.back().start + plan.extents.back().bytes;
  plan.block_bytes = std::min(round_up(ceil_div(total, ranks * kLeastBlocksEach), kIoAlignment), kLongestBlock);
  plan.blocks = ceil_div(total, plan.block_bytes);
  // The overhead is the extents, the threads that fill and serve the shard, and each rank's requests in flight.
  const uint64_t overhead =
      plan.extents.size() * sizeof(ShardPlan::Extent) + (ShardPlan::kReaders + 1) * kThreadBytes + ranks * 32 * kKiB;
  const uint64_t each = std::min(ceil_div(plan.blocks, ranks), (room - std::min(room, overhead)) / plan.block_bytes);
  if (each == 0) return {};
  plan.held_blocks = std::min(plan.blocks, each * ranks);
  plan.pool_bytes = each * plan.block_bytes;
  plan.bytes = plan.pool_bytes + overhead;
  return plan;
}

void place_sharded_weights(const Graph& graph, uint64_t spare, uint64_t file_bytes, size_t ranks, bool holds_all,
                           WeightPlan& plan) {
  const uint64_t all = spare + plan.resident_bytes + plan.ring_bytes();
  const auto keeping = [&](uint64_t own_room) {
    WeightPlan weights = plan;
    place_weights(graph, own_room, file_bytes, weights);
    weights.shards = shard_weights(graph, weights, ranks, all - weights.resident_bytes - weights.ring_bytes());
    return weights;
  };
  // If the shards cannot hold everything they get all the room, except a little for the experts' cache.
  uint64_t own_room = holds_all || plan.experts.panels == 0 ? 0 : spare / 8;
  // Otherwise, bisect for the most that a rank can keep while the shards still hold all the rest.
  for (uint64_t step = spare / 2; holds_all && step > spare / 1024; step /= 2) {
    const WeightPlan weights = keeping(own_room + step);
    if (!weights.reads_every_pass() || weights.shards.held_fraction() == 1) own_room += step;
  }
  plan = keeping(own_room);
}

}  // namespace pintpot
