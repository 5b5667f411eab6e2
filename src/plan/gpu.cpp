#include "plan/gpu.h"

#include "backends/workspace.h"
#include "graph/experts.h"
#include "os/file.h"

namespace pintpot {
namespace {

/// Bounds on the backend's record of a panel, of a node in all its CUDA graphs, and of a step of a training program.
constexpr uint64_t kPanelRecordBytes = 256;
constexpr uint64_t kNodeRecordBytes = 32 * kKiB;
constexpr uint64_t kStepRecordBytes = 4 * kKiB;

void total_weights(const Graph& graph, const WeightPlan& weights, GpuPlan& gpu) {
  gpu.weight_bytes = gpu.streamed_bytes = gpu.streamed_encoder_bytes = 0;
  for (size_t id = 0; id < weights.homes.size(); ++id) {
    const WeightHome& home = weights.homes[id];
    const Weight& weight = graph.weights[id];
    gpu.weight_bytes += home.gpu_panels * room_on_gpu(home);
    if (home.gpu_panels == home.panels) continue;
    (home.encodes ? gpu.streamed_encoder_bytes : gpu.streamed_bytes) +=
        home.fraction_in(home.panels - home.gpu_panels, weight) * weight.bytes();
  }
}

uint64_t room_for_expert(const ExpertSet& set, const ExpertPlan& plan) {
  uint64_t room = 0;
  for (const ExpertMatmul& matmul : set.matmuls) {
    uint64_t most = 0;
    for (const WeightId id : matmul.weights) {
      const WeightHome& cut = plan.cuts[*plan.cut_of[id]];
      most = std::max(most, cut.panels * (std::max(cut.panel_bytes, cut.resident_panel_bytes) + kGpuPanelSlack));
    }
    room += most;
  }
  return room;
}

/// Enlarges the kernels' buffers to what `pass` needs.
void make_room_for(const GpuPass& pass, GpuPlan& gpu) {
  const Graph& graph = pass.graph;
  size_t widest = 0;
  size_t row_floats = kGpuRowFloats;
  uint64_t expert_biases = 0;
  uint64_t exchanged = 0;
  for (const auto& [name, id] : graph.outputs) {
    exchanged += pass.rows.of(graph.values[id].rows) * padded_stride(graph.values[id].width, DType::kF32);
  }
  for (const Node& node : graph.nodes) {
    if (node.is_matmul()) widest = std::max(widest, graph.weights[*node.weight].columns);
    if (const auto attention = node.op.traits().kv_layer) {
      row_floats = std::max(row_floats, attention->shape.heads);
    }
    if (const ExpertSet* experts = node.op.traits().experts) {
      const ExpertSet& set = *experts;
      widest = std::max({widest, set.width, set.model_width()});
      expert_biases = std::max<uint64_t>(expert_biases, (2 * set.width + set.model_width()) * sizeof(float));
    }
    if (node.op.traits().is_source || node.op.traits().is_fetched) {
      const size_t width = graph.result(node).width;
      const size_t stride = node.op.traits().is_dense ? width * sizeof(float) : padded_stride(width, DType::kF32);
      exchanged = std::max<uint64_t>(exchanged, pass.rows.of(node.rows) * stride);
    }
  }
  const size_t rows = std::max(pass.rows.all, pass.rows.source);
  const auto raise = [](uint64_t& room, uint64_t bytes) { room = std::max(room, round_up(bytes, kIoAlignment)); };
  gpu.slot_bytes = std::max(gpu.slot_bytes, pass.block_bytes + kGpuPanelSlack);
  raise(gpu.staging_bytes, std::max({2 * gpu.budget.spec.panel_bytes(), pass.block_bytes,
                                     kGpuStagedRows * padded_stride(widest, DType::kF32)}));
  raise(gpu.row_bytes, rows * row_floats * sizeof(float));
  // Both halves of the table buffer hold twice what one op needs. A MiB holds all the tables of a decoding pass.
  raise(gpu.table_bytes, std::max(4 * (2 * pass.pages * sizeof(void*) + rows * 192 + expert_biases), kMiB));
  raise(gpu.exchange_bytes, exchanged + rows * 128 + 256 * kKiB);
  gpu.record_bytes += graph.nodes.size() * kNodeRecordBytes + pass.steps * kStepRecordBytes;
}

}  // namespace

GpuPlan outline_gpu(const Graph& stored, std::span<const GpuPass> passes, const GpuBudget& budget, size_t slots,
                    WeightPlan& weights) {
  GpuPlan gpu{.budget = budget, .slots = slots, .slot_bytes = weights.experts.frame_bytes + kGpuPanelSlack};
  size_t panels = weights.experts.panels;
  for (WeightHome& home : weights.homes) {
    home.gpu_panels = std::exchange(home.resident_panels, 0);
    // A panel reaches the GPU whole, so that sums have the same order whichever tier it comes from.
    home.arranged_rows = home.panel_rows;
    if (home.form) home.arranged_bytes = home.resident_panel_bytes;
    gpu.slot_bytes = std::max(gpu.slot_bytes, room_on_gpu(home));
    panels += home.panels;
  }
  gpu.record_bytes = panels * kPanelRecordBytes;
  keep_on_gpu(stored, 0, weights);
  total_weights(stored, weights, gpu);
  for (const Node& node : stored.nodes) {
    if (const ExpertSet* experts = node.op.traits().experts) {
      gpu.experts += experts->count;
      gpu.expert_bytes = std::max(gpu.expert_bytes, room_for_expert(*experts, weights.experts));
    }
  }
  for (const GpuPass& pass : passes) make_room_for(pass, gpu);
  return gpu;
}

void reserve_gpu(const GpuPlan& gpu, Ledger& ledger) {
  using enum Phase;
  using enum Tier;
  ledger.reserve_shared("CUDA context", gpu.budget.spec.context_bytes(), kAlways, kGpu);
  ledger.reserve("resident weights", gpu.weight_bytes, kRun, kGpu);
  ledger.reserve("expert cache", gpu.expert_slots * gpu.expert_bytes, kRun, kGpu);
  ledger.reserve("ring for streamed weights", gpu.slots * gpu.slot_bytes, kRun, kGpu);
  ledger.reserve("kernel scratch", gpu.staging_bytes + gpu.row_bytes + gpu.table_bytes, kRun, kGpu);
  ledger.reserve("page tables of pinned RAM", gpu.pinning_bytes, kRun, kGpu);
  ledger.reserve_shared("CUDA libraries", GpuSpec::host_bytes(), kRun);
  ledger.reserve("GPU transfer buffers", gpu.exchange_bytes + gpu.table_bytes + 2 * kGpuBounceBytes, kRun);
  ledger.reserve("CUDA graphs and panel records", gpu.record_bytes, kRun);
}

void fill_gpu(const Graph& stored, uint64_t room, WeightPlan& weights, GpuPlan& gpu) {
  // Each 4 KiB page that stays pinned in RAM takes an entry of eight bytes on the GPU.
  const uint64_t missing = gpu.nonresident_bytes();
  gpu.pinning_bytes = std::min(room, (missing - std::min(missing, room)) / 512);
  const uint64_t for_weights = gpu.weight_bytes + room - gpu.pinning_bytes;
  keep_on_gpu(stored, room - gpu.pinning_bytes, weights);
  total_weights(stored, weights, gpu);
  if (gpu.experts == 0) return;
  gpu.expert_slots = std::min<uint64_t>(gpu.experts, (for_weights - gpu.weight_bytes) / gpu.expert_bytes);
}

}  // namespace pintpot
