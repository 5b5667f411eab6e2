#pragma once

#include "plan/plan.h"

namespace pintpot {

/// The threads that read a rank's share.
constexpr size_t kShardReaders = 4;

/// Apart from a table's rows and an encoder's weights.
inline bool reads_every_pass(const WeightPlan& weights) {
  return weights.streamed_bytes > 0 || weights.experts.resident_share() < 1;
}

/// Has `ranks` ranks hold the weights that `weights` leaves on the disk, each within `room` bytes: all, or as much as
/// fits. Nothing unless it reads_every_pass().
ShardPlan shard_weights(const Graph& graph, const WeightPlan& weights, size_t ranks, uint64_t room = UINT64_MAX);

}  // namespace pintpot
