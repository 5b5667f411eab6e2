#include "plan/shards.h"

#include "os/file.h"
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
    const bool is_left = weights.experts.has(id) ? weights.experts.resident_share() < 1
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
  // Enough blocks that the shares are even, and each no longer than it takes to use a link well.
  constexpr uint64_t kLeastBlocksEach = 16;
  constexpr uint64_t kLongestBlock = kMiB;
  if (!reads_every_pass(weights)) return {};

  ShardPlan plan{joined_extents(extents_left_on_disk(graph, weights))};
  const uint64_t total = plan.extents.back().start + plan.extents.back().bytes;
  plan.block_bytes = std::min(round_up(ceil_div(total, ranks * kLeastBlocksEach), kIoAlignment), kLongestBlock);
  plan.blocks = ceil_div(total, plan.block_bytes);
  // The threads that fill the pool and answer from it, and the requests that are under way.
  const uint64_t overhead =
      plan.extents.size() * sizeof(ShardPlan::Extent) + (kShardReaders + 1) * kThreadBytes + ranks * 32 * kKiB;
  const uint64_t each = std::min(ceil_div(plan.blocks, ranks), (room - std::min(room, overhead)) / plan.block_bytes);
  if (each == 0) return {};
  plan.held_blocks = std::min(plan.blocks, each * ranks);
  plan.pool_bytes = each * plan.block_bytes;
  plan.bytes = plan.pool_bytes + overhead;
  return plan;
}

}  // namespace pintpot
