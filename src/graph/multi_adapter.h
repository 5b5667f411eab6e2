#pragma once

#include <span>

#include "graph/graph.h"

namespace pintpot {

/// The same family's graph under a further adapter.
struct AdapterGraph {
  /// The Weight::file of a weight that the adapter does not change.
  static constexpr uint32_t kUnchanged = UINT32_MAX;

  std::string name;
  Graph graph;
};

/// Multi-LoRA batching: one graph that gives tokens with adapter id 0 the results of `base`, and those with id n the
/// results of the nth adapter. Shared nodes run once, for all tokens. This pass comes straight after add_adapters().
/// Throws InputError for a difference that cannot be confined to some tokens.
Graph join_adapters(const Graph& base, std::span<const AdapterGraph> adapters);

/// For each node, the id of the only adapter whose tokens need it, or 0.
std::vector<uint32_t> sole_adapter_ids(const Graph& graph);

}  // namespace pintpot
