#pragma once

#include "graph/graph.h"
#include "graph/precision.h"

// Rewrites of a family's graph, in the order in which they apply.
namespace pintpot {

/// Chooses between LongRoPE's two sets of frequencies, for all rows alike, by the context that the user asked for.
void fit_to_context(Graph& graph, size_t context);

/// Replaces the output kLogits with kLogProbabilities: each row's log-probability of its target. If it `fuses` and the
/// head allows it, no whole row of logits is held.
void score_targets(Graph& graph, bool fuses = true);

/// After the last op that mixes tokens, computes only the tokens whose result is wanted. That covers the head and most
/// of the last layer.
void keep_only_outputs(Graph& graph);

/// Gives each matmul the inputs that its weight calls for, and attention those of most of the weights. The types decide
/// the size of each node's workspace, so this pass also adds those.
void assign_types(Graph& graph, const Precision& precision);

}  // namespace pintpot
