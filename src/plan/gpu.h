#pragma once

#include "backends/gpu_spec.h"
#include "graph/graph.h"

namespace pintpot {

struct WeightPlan;

struct GpuBudget {
  GpuSpec spec;
  uint64_t bytes;
};

/// What a job has on a GPU, and in RAM for the GPU's sake. A weight's panels stay on the GPU, or come from RAM in
/// every pass, through a ring of slots.
struct GpuPlan {
  /// For what passes between the GPU and the scratch file.
  static constexpr uint64_t kBounceBytes = 4 * kMiB;

  GpuBudget budget;

  /// The planner's own pools: the arena, pages, a draft, saved activations.
  uint64_t pool_bytes = 0;
  uint64_t weight_bytes = 0;
  size_t slots = 0;
  uint64_t slot_bytes = 0;
  /// The GPU keeps whole experts, in slots of their own.
  size_t experts = 0;
  size_t expert_slots = 0;
  uint64_t expert_bytes = 0;
  /// For decoded weights, for what kernels keep of each row, and for tables, which have a copy in RAM.
  uint64_t staging_bytes = 0;
  uint64_t row_bytes = 0;
  uint64_t table_bytes = 0;
  /// The GPU's page tables for the weights that are pinned in RAM.
  uint64_t pinning_bytes = 0;
  /// Sent in every pass; and in every pass that encodes.
  uint64_t streamed_bytes = 0;
  uint64_t streamed_encoder_bytes = 0;

  /// In RAM: for values on their way to or from the GPU, and for the first pages and states that it has no room for.
  uint64_t exchange_bytes = 0;
  uint64_t overflow_bytes = 0;
  uint64_t record_bytes = 0;

  uint64_t minimum_bytes = 0;

  uint64_t working_bytes() const {
    return slots * slot_bytes + staging_bytes + row_bytes + table_bytes + pinning_bytes;
  }
  uint64_t bytes() const {
    return budget.spec.context_bytes() + pool_bytes + weight_bytes + expert_slots * expert_bytes + working_bytes();
  }
  uint64_t spare() const { return budget.bytes - bytes(); }
  uint64_t host_bytes() const {
    return budget.spec.host_bytes() + exchange_bytes + table_bytes + 2 * kBounceBytes + overflow_bytes + record_bytes;
  }
  bool holds_all_weights() const { return streamed_bytes + streamed_encoder_bytes == 0 && expert_slots == experts; }
};

/// What a pass brings to the GPU besides its graph.
struct GpuNeeds {
  RowCounts rows;
  size_t pages;
  size_t slots;
  /// The most of a trained weight that is shown at once.
  uint64_t block_bytes = 0;
};

/// A plan in which only the vectors stay on the GPU. `weights` must be cut at the GPU's panel_bytes(), and is changed
/// to match. `stored` is the part of the graph whose weights those are.
GpuPlan outline_gpu(const Graph& graph, const Graph& stored, const GpuBudget& budget, const GpuNeeds& needs,
                    WeightPlan& weights);

/// Gives the rest of the GPU to weights, and then to experts.
void fill_gpu(const Graph& stored, WeightPlan& weights, GpuPlan& gpu);

}  // namespace pintpot
