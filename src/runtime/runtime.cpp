#include "runtime/runtime.h"

#include <format>

#include "graph/images.h"
#include "graph/multi_adapter.h"
#include "pintpot/interruption.h"

namespace pintpot {

/// Where the values of one program lie for one batch.
class Runtime::Pass {
 public:
  Pass(const Runtime& runtime, Program program, const Batch& batch)
      : graph(*runtime.programs_[static_cast<size_t>(program)].graph),
        layout(*runtime.programs_[static_cast<size_t>(program)].layout),
        counts{batch.sequences.tokens.size(), batch.output_rows.size(), batch.sources.tokens.size(),
               count_pixels(batch.image.grid)},
        device_(*runtime.device_),
        arena_(runtime.arena_) {
    for (const auto& [name, id] : graph.inputs) {
      const ValueInfo& wanted = graph.values[id];
      const auto found = batch.inputs.find(name);
      const Matrix given = found != batch.inputs.end() ? found->second : Matrix{nullptr, wanted.dtype, 0, wanted.width};
      counts.others.try_emplace(wanted.rows, given.rows);
      if (given.rows != counts.of(wanted.rows) || given.columns != wanted.width || given.dtype != wanted.dtype) {
        throw std::logic_error(std::format("the input {} is missing, or has the wrong shape or type", name));
      }
      inputs_.emplace_back(id, given);
    }
  }

  Matrix value(ValueId id, bool is_backward = false) const {
    if (id == kNoValue) return {};
    for (const auto& [input, given] : inputs_) {
      if (input == id) return given;
    }
    const Placement& placement = layout.values[id];
    std::byte* data = resident_home(placement.owner);
    if (data == nullptr) data = arena_ + layout.values[placement.owner].offsets[is_backward ? 1 : 0];
    const ValueInfo& info = graph.values[id];
    return {data + placement.first_byte, info.dtype, info.height(counts), info.width, placement.stride};
  }

  Outputs fetch_outputs() const {
    Outputs outputs;
    std::vector<Matrix*> values;
    for (const auto& [name, id] : graph.outputs) values.push_back(&(outputs.by_name[name] = value(id)));
    device_.backend().fetch(values);
    return outputs;
  }

  /// Begins and ends the copies that come before this node.
  void move_values(size_t position) {
    using enum Move::Kind;
    for (; next_move_ != layout.moves.end() && next_move_->position <= position; ++next_move_) {
      const auto& [_, kind, id, side] = *next_move_;
      if (resident_home(id) != nullptr) continue;
      std::byte* data = arena_ + layout.values[id].offsets[side];
      if (kind == kEndLoad || kind == kEndStore) {
        device_.await(data);
      } else {
        device_.begin({*layout.values[id].home, bytes_of(id), data, kind == kBeginStore});
      }
    }
  }

  const Graph& graph;
  const ProgramLayout& layout;
  RowCounts counts;

 private:
  uint64_t bytes_of(ValueId id) const { return graph.values[id].height(counts) * layout.values[id].stride; }
  std::byte* resident_home(ValueId id) const {
    const std::optional<RegionPlace>& home = layout.values[id].home;
    return home ? device_.resident(*home, bytes_of(id)) : nullptr;
  }

  Device& device_;
  std::byte* const arena_;
  std::vector<std::pair<ValueId, Matrix>> inputs_;
  std::vector<Move>::const_iterator next_move_ = layout.moves.begin();
};

Runtime::Training::Training(Runtime& runtime, const TrainingGraph& trained, Ranks& all_ranks)
    : graph(trained),
      ranks(all_ranks),
      pages(runtime.plan_.training->cache, runtime.device_->backend().memory()),
      host_arena(runtime.is_on_gpu() ? runtime.plan_.training->host_arena_bytes : 0),
      exchange(graph.training, *runtime.plan_.training, runtime.regions_, ranks),
      parameters(graph.parameters, *runtime.plan_.training, runtime.regions_, exchange, ranks,
                 {runtime.is_on_gpu() ? host_arena.data() : runtime.arena_, runtime.plan_.training->host_arena_bytes},
                 runtime.workers_) {}

Runtime::Runtime(const Graphs& graphs, const Plan& plan, Files files, Ranks& ranks)
    : plan_(plan),
      stored_(graphs.training != nullptr ? graphs.training->graph.weights : graphs.inference->weights),
      worker_scratch_(plan.threads * plan.scratch_bytes_each),
      pool_(plan.threads),
      weights_(stored_, plan.weights, std::move(files.weights)),
      regions_(plan.training ? plan.training->regions : RegionPlans(), std::move(files.training_scratch)),
      device_((plan.gpu ? make_gpu_device : make_cpu_device)(stored_, plan, weights_, regions_,
                                                             std::move(files.cache_scratch))),
      arena_(device_->backend().memory().allocate(plan.arena_bytes())) {
  if (const TrainingGraph* trained = graphs.training) {
    training_.emplace(*this, *trained, ranks);
    programs_ = {{{},
                  {&trained->training, &plan.training->training},
                  {&trained->evaluation, &plan.training->evaluation},
                  {&trained->graph, &plan.training->reference}}};
  }
  if (graphs.inference != nullptr) {
    pages_.emplace(plan.inference->cache, device_->backend().memory());
    programs_.front() = {graphs.inference, &plan.inference->layout};
    sole_adapter_ids_ = sole_adapter_ids(*graphs.inference);
  }
}

Outputs Runtime::forward(const Batch& batch, Weights weights) {
  Outputs outputs;
  run(Program::kInference, batch, {weights}, [&](const Outputs& fetched) { outputs = fetched; });
  return outputs;
}

Matrix Runtime::value(const Batch& batch, ValueId id) const {
  return Pass(*this, Program::kInference, batch).value(id);
}

void Runtime::run(Program program, const Batch& batch, const PassOptions& options,
                  FunctionRef<void(const Outputs&)> use) {
  Pass pass(*this, program, batch);
  const std::vector<Node>& nodes = pass.graph.nodes;
  const size_t end = std::min(options.end, nodes.size());
  const size_t backward_start = pass.graph.backward_start();
  const bool infers = program == Program::kInference;

  // A model that streams makes its whole draft as the weights first go by, so no adapter's node may be skipped then.
  const bool makes_draft = streams() && !plan_.draft().copies.empty() && !draft().is_whole();
  const auto is_needed = [&](size_t at) {
    const uint32_t adapter_id = infers && !makes_draft ? sole_adapter_ids_[at] : 0;
    return pass.counts.of(nodes[at].rows) > 0 &&
           (adapter_id == 0 || std::ranges::count(batch.sequences.segments, adapter_id, &Segment::adapter_id) > 0 ||
            std::ranges::count(batch.sources.segments, adapter_id, &Segment::adapter_id) > 0);
  };
  visits_.clear();
  for (size_t at = options.first; at < end; ++at) {
    const Node& node = nodes[at];
    if (node.reads_checkpoint() && node.op.traits().weight != WeightUse::kRows && is_needed(at)) {
      visits_.push_back(*node.weight);
    }
  }
  // While the draft runs, the readers go on filling the ring for the next exact pass.
  if (options.weights == Weights::kExact) weights_.begin_pass(visits_);

  const auto run_node = [&](const Node& node) {
    const bool has_draft = infers && node.reads_checkpoint() && node.is_matmul();
    const bool is_exact = options.weights == Weights::kExact;
    WeightSource& stored = has_draft && is_exact ? draft() : device_->weights();
    Step step{.backend = device_->backend(),
              .workers = workers_,
              .batch = batch,
              .rows = node.rows,
              .weights = node.parameter ? device_->parameters(training_->parameters) : stored,
              .weight = static_cast<WeightId>(node.parameter.value_or(node.weight.value_or(0))),
              .cache = infers ? *pages_ : training_->pages,
              .gradients = training_ ? &training_->parameters : nullptr};
    if (const auto examples = batch.examples.find(node.rows); examples != batch.examples.end()) {
      step.dropout = {node.dropout.rate, node.dropout.number, examples->second.dropout_keys};
      step.example_starts = examples->second.starts;
    }
    const auto matrix = [&](ValueId id) { return pass.value(id, node.is_backward); };
    std::ranges::transform(node.inputs, step.in.begin(), matrix);
    std::ranges::transform(node.outputs, step.out.begin(), matrix);
    if (has_draft && !is_exact && draft().has(step.weight)) {
      const OpTraits traits = node.op.traits();
      if (traits.in_place) step.start_from(traits.overwritten_input);
      return draft().multiply(step, traits.in_place);
    }
    if (has_draft && is_exact) draft().observe(step.weight, step.in[0]);
    node.op.run(step);
  };

  const bool sums_gradients = options.finishes_gradients && device_->is_synchronous();
  try {
    weights_.while_in_use([&] {
      for (size_t at = options.first;; ++at) {
        if (at == backward_start) use(pass.fetch_outputs());
        pass.move_values(at);
        if (at == end) break;
        if (sums_gradients && at > backward_start) training_->exchange.reach(at);
        if (!is_needed(at)) continue;
        Interruptible::poll();
        run_node(nodes[at]);
      }
    });
    device_->backend().end_pass();
  } catch (...) {
    regions_.drain();
    device_->backend().abandon_pass();
    throw;
  }
}

}  // namespace pintpot
