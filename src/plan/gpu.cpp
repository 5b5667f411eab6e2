#include "plan/gpu.h"

#include "backends/workspace.h"
#include "graph/experts.h"
#include "os/file.h"
#include "plan/weights.h"

namespace pintpot {
namespace {

/// A bound on what the runtime keeps for a panel on the GPU, and for each node in each of its CUDA graphs.
constexpr uint64_t kPanelRecordBytes = 256;
constexpr uint64_t kNodeRecordBytes = 32 * kKiB;

void total_weights(const Graph& graph, const WeightPlan& weights, GpuPlan& gpu) {
  gpu.weight_bytes = gpu.streamed_bytes = gpu.streamed_encoder_bytes = 0;
  for (size_t id = 0; id < weights.homes.size(); ++id) {
    const WeightHome& home = weights.homes[id];
    const Weight& weight = graph.weights[id];
    gpu.weight_bytes += home.gpu_panels * room_on_gpu(home);
    if (home.gpu_panels == home.panels) continue;
    (home.encodes ? gpu.streamed_encoder_bytes : gpu.streamed_bytes) +=
        home.share_of(home.panels - home.gpu_panels, weight) * weight.bytes();
  }
}

uint64_t room_for_expert(const ExpertSet& set, const ExpertPlan& plan) {
  uint64_t room = 0;
  for (const ExpertMatmul& product : set.products) {
    uint64_t most = 0;
    for (const WeightId id : product.weights) {
      const WeightHome& cut = plan.cuts[*plan.cut_of[id]];
      most = std::max(most, cut.panels * (std::max(cut.panel_bytes, cut.resident_panel_bytes) + kGpuPanelSlack));
    }
    room += most;
  }
  return room;
}

}  // namespace

GpuPlan outline_gpu(const Graph& graph, const Graph& stored, const GpuBudget& budget, const GpuNeeds& needs,
                    WeightPlan& weights) {
  GpuPlan gpu{.budget = budget, .slots = needs.slots};
  gpu.slot_bytes = std::max(weights.experts.frame_bytes, needs.block_bytes) + kGpuPanelSlack;
  size_t panels = weights.experts.panels;
  for (WeightHome& home : weights.homes) {
    home.gpu_panels = std::exchange(home.resident_panels, 0);
    // A panel reaches the GPU whole, so that it is cut alike wherever it comes from.
    home.arranged_rows = home.panel_rows;
    if (home.form) home.arranged_bytes = home.resident_panel_bytes;
    gpu.slot_bytes = std::max(gpu.slot_bytes, room_on_gpu(home));
    panels += home.panels;
  }
  keep_on_gpu(stored, 0, weights);
  total_weights(stored, weights, gpu);

  size_t widest = 0;
  size_t row_floats = kGpuRowFloats;
  uint64_t largest_table = 0;
  for (const Node& node : graph.nodes) {
    if (node.is_matmul()) widest = std::max(widest, graph.weights[*node.weight].columns);
    if (const auto* attention = node.op.as<op::Attention>()) {
      row_floats = std::max(row_floats, attention->shape.heads);
    }
    if (const auto* experts = node.op.as<op::Experts>()) {
      const ExpertSet& set = *experts->set;
      gpu.experts += set.count;
      gpu.expert_bytes = std::max(gpu.expert_bytes, room_for_expert(set, weights.experts));
      widest = std::max({widest, set.width, set.model_width()});
      largest_table = std::max<uint64_t>(largest_table, (2 * set.width + set.model_width()) * sizeof(float));
    }
    if (node.op.traits().is_source || node.op.is<op::Route>()) {
      const size_t width = graph.result(node).width;
      const size_t stride = node.op.traits().is_dense ? width * sizeof(float) : padded_stride(width, DType::kF32);
      gpu.exchange_bytes = std::max<uint64_t>(gpu.exchange_bytes, needs.rows.of(node.rows) * stride);
    }
  }
  uint64_t output_bytes = 0;
  for (const auto& [name, id] : graph.outputs) {
    output_bytes += needs.rows.of(graph.values[id].rows) * padded_stride(graph.values[id].width, DType::kF32);
  }
  gpu.exchange_bytes = std::max(gpu.exchange_bytes, output_bytes);
  const size_t rows = std::max(needs.rows.all, needs.rows.source);
  const auto pages = [](uint64_t bytes) { return round_up(bytes, kIoAlignment); };
  gpu.staging_bytes = pages(std::max(
      {2 * budget.spec.panel_bytes(), needs.block_bytes, kGpuStagedRows * padded_stride(widest, DType::kF32)}));
  gpu.row_bytes = pages(rows * row_floats * sizeof(float));
  // Twice what an op takes, in tables whose room is doubled; or all the tables of a pass of decoding.
  gpu.table_bytes = pages(std::max(4 * (2 * needs.pages * sizeof(void*) + rows * 192 + largest_table), kMiB));
  gpu.exchange_bytes = pages(gpu.exchange_bytes + rows * 128 + 256 * kKiB);
  gpu.record_bytes = panels * kPanelRecordBytes + graph.nodes.size() * kNodeRecordBytes;
  return gpu;
}

void fill_gpu(const Graph& stored, WeightPlan& weights, GpuPlan& gpu) {
  // Eight bytes for each page.
  const uint64_t all = gpu.streamed_bytes + gpu.streamed_encoder_bytes + gpu.experts * gpu.expert_bytes;
  gpu.pinning_bytes = std::min(gpu.spare(), (all - std::min(all, gpu.spare())) / 512);
  keep_on_gpu(stored, gpu.spare(), weights);
  total_weights(stored, weights, gpu);
  if (gpu.experts > 0) gpu.expert_slots = std::min<uint64_t>(gpu.experts, gpu.spare() / gpu.expert_bytes);
}

}  // namespace pintpot
