#include <tuple>

#include "graph/experts.h"
#include "ops/linear.h"
#include "os/file.h"
#include "plan/weights.h"
#include "util/thread_pool.h"

namespace pintpot {
namespace {

/// Covers a Weight, its name, and its WeightHome in a few trial plans.
constexpr uint64_t kBytesPerWeight = 768;

/// Everything that decides how a matrix is cut and converted.
auto traits_for_cutting(const Weight& weight) {
  static const Encoding plain;
  const Encoding& e = weight.encoding ? *weight.encoding : plain;
  return std::tuple(weight.dtype, weight.int8_matmuls(), e.layout, e.codes, e.bits, e.codebook.size(), e.row_alignment,
                    e.group_columns, e.group_rows, e.scales.dtype, e.scale_factor, e.outer_group, e.zeros.dtype, e.zero,
                    e.column_groups.dtype);
}

WeightHome cut_matrix(const Graph& graph, const ExpertMatmul& matmul, size_t expert, uint64_t panel_bytes) {
  const Weight& stored = graph.weights[matmul.weight_of(expert)];
  Weight matrix{matmul.matrix_of(graph.weights, expert), {}, true, stored.rounding};
  const bool is_part = matrix.rows > matmul.outputs;
  matrix.rows = matmul.outputs;
  // Experts are read in short bursts, where the cost of each request matters more, so their panels are larger.
  WeightHome home = cut_weight(matrix, op::Linear().traits(), 2 * panel_bytes);
  // In a tensor that stacks all experts, even a whole matrix may start inside a quantization group.
  if (is_part && matrix.encoding) home.panel_bytes += kPlaneCount * kIoAlignment;
  return home;
}

/// Returns how many panels the matmul has, over all experts.
size_t add_matmul(const Graph& graph, const ExpertMatmul& matmul, size_t experts, uint64_t panel_bytes,
                  ExpertPlan& plan) {
  size_t panels = 0;
  for (size_t i = 0; i < matmul.weights.size(); ++i) {
    const Weight& weight = graph.weights[matmul.weights[i]];
    if (i == 0 || traits_for_cutting(weight) != traits_for_cutting(graph.weights[matmul.weights[i - 1]])) {
      const WeightHome& home = plan.cuts.emplace_back(cut_matrix(graph, matmul, i, panel_bytes));
      plan.frame_bytes = std::max({plan.frame_bytes, home.panel_bytes, home.resident_panel_bytes});
      plan.arranges |= home.form != nullptr;
    }
    plan.cut_of[matmul.weights[i]] = plan.cuts.size() - 1;
    panels += plan.cuts.back().panels * (experts / matmul.weights.size());
  }
  for (const WeightId bias : matmul.biases) {
    plan.bias_bytes += round_up(graph.weights[bias].bytes(), kIoAlignment) + kIoAlignment;
  }
  const size_t parts = matmul.weights.size() + matmul.biases.size() + matmul.turned_encodings.size();
  plan.overhead_bytes += parts * kBytesPerWeight + experts * sizeof(float);
  return panels;
}

}  // namespace

ExpertPlan cut_experts(const Graph& graph, uint64_t panel_bytes) {
  ExpertPlan plan;
  for (const Node& node : graph.nodes) {
    const ExpertSet* experts = node.op.traits().experts;
    if (experts == nullptr) continue;
    plan.cut_of.resize(graph.weights.size());
    size_t panels = 0;
    for (const ExpertMatmul& matmul : experts->matmuls) {
      panels += add_matmul(graph, matmul, experts->count, panel_bytes, plan);
    }
    plan.panels += panels;
    plan.most_panels_in_a_set = std::max(plan.most_panels_in_a_set, panels);
  }
  if (plan.panels == 0) return plan;
  plan.frames = 2;
  plan.overhead_bytes += plan.most_panels_in_a_set * ExpertPlan::kRequestBytes + ExpertPlan::kReaders * kThreadBytes;
  return plan;
}

uint64_t add_frames(uint64_t room, size_t most, ExpertPlan& plan) {
  const uint64_t each = plan.frame_bytes + ExpertPlan::kEntryBytes;
  const size_t wanted = std::max(plan.frames, std::min(most, plan.panels));
  const size_t added = std::min<uint64_t>(wanted - plan.frames, room / each);
  plan.frames += added;
  return added * each;
}

}  // namespace pintpot
