#pragma once

#include <span>

#include "backends/gpu_spec.h"
#include "plan/weights.h"

namespace pintpot {

struct GpuBudget {
  GpuSpec spec;
  uint64_t bytes;
};

/// The weights and buffers that the GPU backend needs, on the GPU and in RAM. A panel either stays on the GPU, or comes
/// from RAM in every pass through a ring of slots.
struct GpuPlan {
  GpuBudget budget;

  // On the GPU.
  uint64_t weight_bytes = 0;
  size_t slots = 0;
  uint64_t slot_bytes = 0;
  /// The GPU caches whole experts, in slots of their own.
  size_t experts = 0;
  size_t expert_slots = 0;
  uint64_t expert_bytes = 0;
  /// Room for dequantized weights, for the kernels' per-row values, and for index tables, which also have a copy in
  /// RAM.
  uint64_t staging_bytes = 0;
  uint64_t row_bytes = 0;
  uint64_t table_bytes = 0;
  /// The GPU's page tables for the weights that are pinned in RAM.
  uint64_t pinning_bytes = 0;

  // In RAM.
  /// Room for inputs and outputs on their way to or from the GPU.
  uint64_t exchange_bytes = 0;
  /// The first pages and states of the KV cache that the GPU has no room for.
  uint64_t overflow_bytes = 0;
  /// The backend's records of panels, and its CUDA graphs.
  uint64_t record_bytes = 0;

  /// The bytes that every pass of the decoder sends to the GPU, and those that every pass of the encoder does.
  uint64_t streamed_bytes = 0;
  uint64_t streamed_encoder_bytes = 0;

  uint64_t nonresident_bytes() const {
    return streamed_bytes + streamed_encoder_bytes + (experts - expert_slots) * expert_bytes;
  }
};

/// The largest pass of one program.
struct GpuPass {
  const Graph& graph;
  RowCounts rows;
  size_t pages;
  /// For training: the largest block of a fully trained matrix, and the steps of all its programs.
  uint64_t block_bytes = 0;
  size_t steps = 0;
};

/// A plan in which only vectors stay on the GPU. `weights` are those of `stored`, cut at the GPU's panel_bytes(); this
/// changes them to match.
GpuPlan outline_gpu(const Graph& stored, std::span<const GpuPass> passes, const GpuBudget& budget, size_t slots,
                    WeightPlan& weights);
void reserve_gpu(const GpuPlan& gpu, Ledger& ledger);
/// Spends up to `room` more bytes of the GPU on weights, and then on experts.
void fill_gpu(const Graph& stored, uint64_t room, WeightPlan& weights, GpuPlan& gpu);

}  // namespace pintpot
