#include "plan/states.h"

#include <algorithm>

#include "os/file.h"

namespace pintpot {

StatePlan describe_states(const Graph& graph, size_t most_uncommitted) {
  StatePlan states{.most_uncommitted = most_uncommitted};
  const auto add = [&](const auto* op) {
    if (op == nullptr) return;
    const uint64_t bytes = round_up(op->shape.state_bytes(most_uncommitted), kIoAlignment);
    states.layers.resize(std::max(states.layers.size(), op->layer + 1));
    states.layers[op->layer] = {states.slot_bytes, bytes};
    states.slot_bytes += bytes;
    states.frame_bytes = std::max(states.frame_bytes, bytes);
  };
  for (const Node& node : graph.nodes) {
    add(node.op.as<op::Convolve>());
    add(node.op.as<op::DeltaRule>());
  }
  return states;
}

}  // namespace pintpot
