#pragma once

#include "graph/graph.h"

namespace pintpot {

/// The input that differentiate() adds: the gradient of the loss by the first column of the graph's output.
constexpr std::string_view kLossGradient = "loss gradient";

/// Reverse-mode autodiff. Returns `forward`, which has one output, followed by the backward nodes that add to the
/// parameters' gradients. Throws InputError if a node needs a gradient and its op has no rule.
Graph differentiate(const Graph& forward);

/// Makes the backward nodes compute each value that `is_recomputed` again, so that it need not be saved.
void recompute(Graph& graph);

}  // namespace pintpot
