#pragma once

#include "checkpoint/recipe.h"
#include "graph/graph.h"

namespace pintpot {

/// A weight that no file holds, to be made before the graph runs.
struct DerivedWeight {
  std::string name;
  Recipe recipe;
  uint64_t offset;
};

/// Applies the adapters' edits to a graph that was built over the unedited tensors. This pass comes first.
///
/// LoRA on a linear layer becomes two thin matmuls, and DoRA a gain after them. Any other edit is made
/// ahead of time: those weights move to `derived_file`, at the offsets returned, as do DoRA's gains.
std::vector<DerivedWeight> add_adapters(Graph& graph, const RecipeMap& tensors, uint32_t derived_file);

}  // namespace pintpot
