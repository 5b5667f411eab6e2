#pragma once

#include "graph/graph.h"
#include "util/function_ref.h"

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

/// Gives each matmul inputs of `operand_type(its weight's type)`, and attention those of most of the weights.
/// Quantized weights count as bf16. If `operand_type(kI8)` is kI8, the base's linear layers but the head work in int8.
/// If `operand_type(kU8)` is kI8, quantized weights are multiplied as integers, by their codes. The types decide the
/// size of each node's workspace, so this pass also adds those.
void assign_types(Graph& graph, FunctionRef<DType(DType stored)> operand_type);

}  // namespace pintpot
