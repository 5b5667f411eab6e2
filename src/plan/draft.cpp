#include "plan/draft.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/workspace.h"
#include "ops/experts.h"
#include "ops/lora.h"
#include "tensor/encoding.h"

namespace pintpot {
namespace {

/// How much slower a disk is than memory, and the arithmetic done in the time that one byte comes from memory.
constexpr double kDiskSlowdown = 8;
constexpr double kOperationsPerByte = 16;

bool has_experts(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return node.op.traits().experts != nullptr; });
}

/// The matrices that a pass of the decoder multiplies by, the smallest first, or none if a draft cannot stand in for
/// all of them.
std::vector<WeightId> decoder_matrices(const Graph& graph) {
  std::vector<WeightId> ids;
  for (const Node& node : graph.nodes) {
    if (!node.weight || node.rows == Rows::kSource) continue;
    const WeightUse use = node.op.traits().weight;
    if (use == WeightUse::kWhole || use == WeightUse::kRows) continue;
    if (!node.op.is<op::Linear>() && !node.op.is<op::LoraUp>()) return {};
    ids.push_back(*node.weight);
  }
  const auto key = [&](WeightId id) { return std::pair(graph.weights[id].rows * graph.weights[id].columns, id); };
  std::ranges::sort(ids, {}, key);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
  return ids;
}

/// If `bits` is fractional, the smaller matrices get the extra bit, because they gain most from it.
DraftPlan lay_out(const Graph& graph, const std::vector<WeightId>& ids, double bits, const Decoding& work) {
  DraftPlan plan{std::vector<DraftPlan::Copy>(graph.weights.size())};
  const auto size_of = [&](WeightId id) { return 1.0 * graph.weights[id].rows * graph.weights[id].columns; };
  const double total = std::transform_reduce(ids.begin(), ids.end(), 0.0, std::plus(), size_of);
  double wider = (bits - std::floor(bits)) * total;
  size_t widest = 0;
  // These vectors are written even if the draft is never made. Apart, each would touch a huge page of its own.
  for (const WeightId id : ids) {
    plan.copies[id].emphasis_offset = plan.bytes;
    plan.bytes += round_up<uint64_t>(graph.weights[id].columns * sizeof(float), 64);
  }
  for (const WeightId id : ids) {
    const Weight& weight = graph.weights[id];
    wider -= size_of(id);
    DraftPlan::Copy& copy = plan.copies[id];
    copy.bits = static_cast<size_t>(bits) + (wider >= 0 ? 1 : 0);
    copy.offset = plan.bytes;
    copy.bytes =
        draft_bytes(work.is_on_gpu ? BackendKind::kGpu : BackendKind::kCpu, weight.rows, weight.columns, copy.bits);
    plan.bytes = copy.offset + copy.bytes;
    plan.mean_bits += copy.bits * size_of(id) / total;
    widest = std::max(widest, weight.columns);
  }
  plan.staging_offset = plan.bytes;
  plan.bytes = round_up<uint64_t>(plan.bytes + work.rows * draft_staging_bytes(widest), 4 * kKiB);
  // A rule of thumb: a quarter of the tokens are rejected at 3 bits, and about half as many with each further bit.
  plan.agreement = 1 - 0.25 * std::pow(0.5, plan.mean_bits - 3);
  return plan;
}

}  // namespace

PassCost::PassCost(const Graph& graph, uint64_t room) {
  double bytes = 0;
  for (const Node& node : graph.nodes) {
    if (!node.is_matmul() || node.rows == Rows::kSource) continue;
    const Weight& weight = graph.weights[*node.weight];
    bytes += weight.bytes();
    // Matmuls of f32 take twice as long.
    computing_each_row +=
        1.0 * weight.rows * weight.columns * dtype_bytes(graph.values[node.inputs[0]].dtype) / kOperationsPerByte;
  }
  reading = std::max(bytes, (bytes - room) * kDiskSlowdown);
  // Each further row needs other experts to be read.
  if (has_experts(graph)) computing_each_row += reading * 2 / 3;
}

double PassCost::of(double rows) const { return std::hypot(reading, rows * computing_each_row); }

DraftPlan choose_draft(const Graph& graph, uint64_t room, const Decoding& work) {
  const auto [sequences, rows, new_tokens, insists, _] = work;
  // A draft token costs more than its weights: attention, sampling, and the threads' barrier at every node.
  constexpr double kOverheadOfNode = 64 * kKiB;
  // Making the draft reads every weight once more, and touches fresh memory.
  constexpr double kMakingEachByte = 12;
  constexpr double kWorthwhile = 1.15;
  const std::vector<WeightId> ids = decoder_matrices(graph);
  const auto is_sorted = [&](WeightId id) {
    return graph.weights[id].encoding && graph.weights[id].encoding->column_groups;
  };
  if (ids.empty() || has_experts(graph) || std::ranges::any_of(ids, is_sorted)) return {};

  const PassCost alone(graph, room);
  // The first token comes from the pass over the prompt.
  const double passes = 1.0 * new_tokens / sequences - 1;
  DraftPlan best;
  for (size_t quarters = 4 * kFewestDraftBits; quarters <= 4 * kMostDraftBits; ++quarters) {
    DraftPlan plan = lay_out(graph, ids, quarters / 4.0, work);
    if (plan.bytes > room) break;
    const PassCost verifying(graph, room - plan.bytes);
    const double drafting =
        std::hypot(plan.bytes, sequences * verifying.computing_each_row * 2 / 3) + graph.nodes.size() * kOverheadOfNode;
    for (size_t depth = 1; passes > 0 && (depth + 1) * sequences <= rows; ++depth) {
      const double tokens = std::min((1 - std::pow(plan.agreement, depth + 1)) / (1 - plan.agreement), passes);
      const double cost = depth * drafting + verifying.of((depth + 1) * sequences);
      plan.speedup =
          std::max(plan.speedup, alone.of(sequences) / (cost / tokens + plan.bytes * kMakingEachByte / passes));
    }
    if (insists || plan.speedup > std::max(kWorthwhile, best.speedup)) best = std::move(plan);
  }
  return best;
}

}  // namespace pintpot
