#include "runtime/engine.h"

#include <format>

#include "graph/images.h"
#include "graph/multi_adapter.h"
#include "pintpot/interruption.h"
#include "runtime/gpu/gpu_device.h"

namespace pintpot {
namespace {

RowCounts row_counts(const Graph& graph, const Batch& batch) {
  RowCounts counts{batch.sequences.tokens.size(), batch.output_rows.size(), batch.sources.tokens.size(),
                   count_pixels(batch.image.grid)};
  for (const auto& [name, id] : graph.inputs) {
    const ValueInfo& wanted = graph.values[id];
    const auto found = batch.inputs.find(name);
    const Matrix given = found != batch.inputs.end() ? found->second : Matrix{nullptr, wanted.dtype, 0, wanted.width};
    counts.others.try_emplace(wanted.rows, given.rows);
    if (given.rows != counts.of(wanted.rows) || given.columns != wanted.width || given.dtype != wanted.dtype) {
      throw std::logic_error(std::format("the input {} is missing, or has the wrong shape or type", name));
    }
  }
  return counts;
}

}  // namespace

Engine::Engine(const Graph& graph, const Plan& plan, std::vector<File> files, std::optional<File> scratch)
    : graph_(graph),
      plan_(plan),
      worker_scratch_(plan.threads * plan.scratch_bytes_each),
      weights_(graph.weights, plan.weights, std::move(files)),
      device_((plan.gpu ? make_gpu_device : make_cpu_device)(graph, plan, weights_, std::move(scratch))),
      arena_(device_->site().allocate(plan.inference->arena.bytes)),
      pages_(plan.inference->cache, device_->site()),
      pool_(plan.threads),
      sole_adapter_ids_(sole_adapter_ids(graph)) {}

Outputs Engine::forward(const Batch& batch, Weights weights) {
  try {
    run(batch, 0, graph_.nodes.size(), weights);
    Outputs outputs;
    for (const auto& [name, id] : graph_.outputs) outputs.by_name[name] = value(batch, id);
    device_->end_pass(outputs);
    return outputs;
  } catch (...) {
    device_->abandon_pass();
    throw;
  }
}

Matrix Engine::value(const Batch& batch, ValueId id) const { return value(batch, row_counts(graph_, batch), id); }

Matrix Engine::value(const Batch& batch, const RowCounts& counts, ValueId id) const {
  for (const auto& [name, input] : graph_.inputs) {
    if (input == id) return batch.inputs.at(name);
  }
  const ValueInfo& value = graph_.values[id];
  return {arena_ + plan_.inference->arena.results[id], value.dtype, counts.of(value.rows), value.width,
          plan_.inference->arena.strides[id]};
}

void Engine::run(const Batch& batch, size_t first, size_t end, Weights weights) {
  const RowCounts counts = row_counts(graph_, batch);
  // A model that streams makes all of its draft as the weights first go by, so none may be left out then.
  const bool makes_draft = plan_.streams() && !plan_.inference->draft.copies.empty() && !draft().is_whole();
  const auto is_needed = [&](ValueId id) {
    const uint32_t adapter_id = sole_adapter_ids_[id];
    return counts.of(graph_.nodes[id].rows) > 0 &&
           (adapter_id == 0 || makes_draft ||
            std::ranges::count(batch.sequences.segments, adapter_id, &Segment::adapter_id) > 0 ||
            std::ranges::count(batch.sources.segments, adapter_id, &Segment::adapter_id) > 0);
  };
  const auto workspace = [&](ValueId id) {
    const Node& node = graph_.nodes[id];
    const size_t width = node.op.workspace_width();
    return Matrix{arena_ + plan_.inference->arena.workspaces[node.result()], DType::kF32,
                  counts.of(node.workspace_rows()), width, padded_stride(width, DType::kF32)};
  };
  const auto value_of = [&](ValueId id) { return value(batch, counts, id); };

  visits_.clear();
  for (ValueId id = first; id < end; ++id) {
    const Node& node = graph_.nodes[id];
    if (node.weight && is_needed(id) && node.op.traits().weight != WeightUse::kRows) {
      visits_.push_back(*node.weight);
    }
  }
  // While the draft runs, the readers go on filling the ring for the next exact pass.
  if (weights == Weights::kExact) weights_.begin_pass(visits_);
  WeightSource& source = device_->source(weights);

  const Workers workers{pool_, worker_scratch_.data(), plan_.scratch_bytes_each};
  weights_.while_in_use([&] {
    for (ValueId id = first; id < end; ++id) {
      const Node& node = graph_.nodes[id];
      if (!is_needed(id)) continue;
      Interruptible::poll();
      Step step{batch, node.rows, workers, source, node.weight.value_or(0), pages_};
      step.out = {value_of(node.result()), workspace(id)};
      std::ranges::transform(node.inputs, step.in.begin(), value_of);
      device_->run(node, step, weights);
    }
  });
}

}  // namespace pintpot
