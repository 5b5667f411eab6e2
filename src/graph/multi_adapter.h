#pragma once

#include <span>

#include "graph/graph.h"

namespace pintpot {

/// The same family's graph under a further adapter.
struct Variant {
  /// As a weight's file: the adapter leaves that weight as it is.
  static constexpr uint32_t kUnchanged = UINT32_MAX;

  std::string name;
  Graph graph;
};

/// One graph that gives rows of variant 0 the results of `base`, and those of variant n the results of the nth of
/// `variants`. What they have in common is computed once, for all rows. It comes straight after add_adapters().
/// Throws InputError for a difference that cannot be kept to some rows.
Graph join_adapters(const Graph& base, std::span<const Variant> variants);

/// For each node, the only variant whose rows need it, or 0.
std::vector<uint32_t> sole_adapter_ids(const Graph& graph);

}  // namespace pintpot
