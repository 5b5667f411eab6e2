#include "graph/training.h"

#include <algorithm>
#include <map>

#include "graph/lowering.h"
#include "graph/passes.h"
#include "pintpot/error.h"
#include "tensor/encoding.h"

namespace pintpot {
namespace {

constexpr std::string_view kRewardHead = "score";

/// Makes the graph's output what the loss needs: each output row's reward, or its target's log-probability.
void replace_head(Graph& graph, Tuning& tuning) {
  const Node head = *graph.head();
  if (tuning.objective != Objective::kReward) {
    // With LoRA on the head, its logits cannot be made a run of the vocabulary at a time.
    return score_targets(graph, std::ranges::count(tuning.lora, head.module, &LoraTarget::module) == 0);
  }
  ValueId rewards = graph.outputs.find(kLogits)->second;
  if (head.module != kRewardHead) {
    const ValueId x = head.inputs[0];
    graph.weights.push_back({{DType::kF32, 1, graph.values[x].width}, std::format("{}.weight", kRewardHead)});
    rewards = graph.add({op::Linear{}, {x}, 1, graph.weights.size() - 1, std::string(kRewardHead)});
  }
  graph.keep_only(kRewards, rewards);
  tuning.whole_modules.emplace_back(kRewardHead);
}

/// Gives the modules that are tuned their parameters, and lowers the graph with or without them.
class Tuner {
 public:
  Tuner(TrainingGraph& out, size_t stored_weights) : out_(out), graph_(out.graph), stored_weights_(stored_weights) {
    for (ValueId id = 0; id < graph_.nodes.size(); ++id) modules_[graph_.nodes[id].module].nodes.push_back(id);
    modules_.erase("");
    for (const LoraTarget& target : out.tuning.lora) add_lora(target);
    for (const std::string& name : out.tuning.whole_modules) add_whole(name);
    for (const TokenRowsTarget& target : out.tuning.token_rows) add_token_rows(target);
  }

  enum class Mode { kTraining, kEvaluation, kReference };

  std::shared_ptr<const Program> lower(Mode mode) const {
    Lowering lowering(mode == Mode::kTraining);
    std::vector<BufferId> results(graph_.values.size());
    // A tied embedding and head use the same buffers, so that each adds to the other's gradient wherever that lives.
    std::map<size_t, TokenRows> token_rows;
    const auto rows_of = [&](size_t index) -> const TokenRows& {
      if (!token_rows.contains(index)) {
        token_rows[index] = {out_.parameters[index].tokens, make_factor(lowering, index, Part::kValues),
                             make_factor(lowering, index, Part::kGradients)};
      }
      return token_rows[index];
    };
    uint32_t sites = 0;
    const auto site = [&](float rate) {
      return mode == Mode::kTraining && rate > 0 ? DropoutSite{rate, sites++} : DropoutSite{};
    };
    for (ValueId id = 0; id < graph_.nodes.size(); ++id) {
      const Node& node = graph_.nodes[id];
      std::vector<BufferId> inputs;
      inputs.reserve(node.inputs.size());
      for (const ValueId input : node.inputs) inputs.push_back(results[input]);
      const bool is_trained = mode != Mode::kReference && stand_ins_.contains(id);
      const DropoutSite dropout = site(out_.tuning.base_dropout ? dropout_after(id) : 0);
      lowering.begin(node, graph_.result(node), std::move(inputs),
                     is_trained ? std::optional(stand_ins_.at(id)) : std::nullopt, dropout);
      BufferId y = mode != Mode::kReference && token_rows_.contains(id)
                       ? lower_with_token_rows(lowering, rows_of(token_rows_.at(id)), out_.tuning.padding_token)
                       : lower_node(lowering);

      // LoRA comes after the module's bias and frozen adapters, as it would after merging them.
      const Tuned* module = module_of(node);
      if (mode != Mode::kReference && module != nullptr && module->lora != nullptr && id == module->nodes.back()) {
        const Node& layer = graph_.nodes[module->nodes.front()];
        y = lower_lora(lowering, layer.inputs.empty() ? kNoBuffer : results[layer.inputs[0]], y,
                       make_factors(lowering, module->first_factor), module->lora->scale, site(module->lora->dropout));
      }
      results[node.result()] = node.op.is<op::Attention>() ? y : lower_dropout(lowering, y, dropout);
    }
    return std::make_shared<Program>(lowering.finish(results[graph_.outputs.begin()->second]));
  }

 private:
  struct Tuned {
    /// Its own layer comes first.
    std::vector<ValueId> nodes;
    const LoraTarget* lora = nullptr;
    size_t first_factor = 0;
  };

  Tuned& find(const std::string& name) {
    const auto found = modules_.find(name);
    if (found == modules_.end()) throw InputError("cannot train {}: the model has no such module", name);
    return found->second;
  }

  const Tuned* module_of(const Node& node) const { return node.module.empty() ? nullptr : &modules_.at(node.module); }

  /// What a module's node declares applies to the module's result, adapters included.
  float dropout_after(ValueId id) const {
    const Tuned* module = module_of(graph_.nodes[id]);
    if (module == nullptr) return graph_.nodes[id].dropout;
    float rate = 0;
    for (const ValueId own : module->nodes) rate = std::max(rate, graph_.nodes[own].dropout);
    return id == module->nodes.back() ? rate : 0;
  }

  void add_lora(const LoraTarget& target) {
    using enum Parameter::Role;
    Tuned& module = find(target.module);
    module.lora = &target;
    module.first_factor = out_.parameters.size();
    const Node& layer = graph_.nodes[module.nodes.front()];
    const bool embeds = layer.op.is<op::Embed>();
    if (!embeds && !layer.op.is<op::Linear>()) {
      throw InputError("cannot put LoRA on {}, which is no linear layer or embedding of tokens", target.module);
    }
    const Weight& weight = graph_.weights[*layer.weight];
    out_.parameters.push_back({target.module + (embeds ? ".lora_embedding_A" : ".lora_A.weight"),
                               {target.rank, embeds ? weight.rows : weight.columns},
                               embeds ? kEmbeddingA : kLoraA});
    out_.parameters.push_back({target.module + (embeds ? ".lora_embedding_B" : ".lora_B.weight"),
                               {graph_.result(layer).width, target.rank},
                               embeds ? kEmbeddingB : kLoraB});
  }

  void add_whole(const std::string& name) {
    std::vector<ValueId> nodes = find(name).nodes;
    if (stand_ins_.contains(nodes.front())) return;
    const auto is_bias = [&](ValueId id) {
      const Node& node = graph_.nodes[id];
      return node.weight && graph_.weights[*node.weight].name.ends_with(".bias");
    };
    std::ranges::stable_sort(nodes, {}, is_bias);
    if (nodes.size() > 1 && !is_bias(nodes[1])) {
      throw InputError("cannot train all of {} under a frozen adapter that has LoRA on it: merge that first", name);
    }
    for (const ValueId id : nodes) {
      Node& node = out_.graph.nodes[id];
      Weight& weight = out_.graph.weights[*node.weight];
      if (weight.name == name || (weight.encoding && weight.encoding->layout == Layout::kTransposed)) {
        throw InputError("cannot train all of {}, because of how it is stored", name);
      }
      if (auto* linear = node.op.as<op::Linear>()) linear->int8 = weight.int8_matmuls = false;
      const bool is_vector = node.op.traits().weight == WeightUse::kWhole;
      stand_ins_[id] = out_.parameters.size();
      out_.parameters.push_back({name + (is_bias(id) ? ".bias" : ".weight"),
                                 is_vector ? Shape{weight.columns} : Shape{weight.rows, weight.columns},
                                 *node.weight < stored_weights_ ? Parameter::Role::kWhole : Parameter::Role::kNewHead,
                                 !is_vector, *node.weight});
    }
  }

  void add_token_rows(const TokenRowsTarget& target) {
    std::vector<WeightId> weights;
    for (const std::string& name : target.modules) {
      const ValueId layer =
          *std::ranges::find_if(find(name).nodes, [&](ValueId id) { return !graph_.nodes[id].op.is<op::Vector>(); });
      token_rows_[layer] = out_.parameters.size();
      weights.push_back(*graph_.nodes[layer].weight);
    }
    out_.parameters.push_back({.name = target.modules.front() + ".token_adapter.trainable_tokens_delta",
                               .shape = {target.tokens.size(), graph_.weights[weights.front()].columns},
                               .role = Parameter::Role::kTokenRows,
                               .weight = weights.front(),
                               .tokens = target.tokens,
                               .tied_weight = weights.back()});
  }

  BufferId make_factor(Lowering& lowering, size_t index, Part part) const {
    const Parameter& parameter = out_.parameters[index];
    const size_t rank = parameter.shape[parameter.is_transposed() ? 1 : 0];
    return lowering.make({Rows::kOne, parameter.elements() / rank, DType::kF32, Buffer::Factor{index, part, rank}});
  }

  Factors make_factors(Lowering& lowering, size_t first) const {
    return {make_factor(lowering, first, Part::kValues), make_factor(lowering, first + 1, Part::kValues),
            make_factor(lowering, first, Part::kGradients), make_factor(lowering, first + 1, Part::kGradients)};
  }

  TrainingGraph& out_;
  const Graph& graph_;
  const size_t stored_weights_;
  std::map<std::string, Tuned> modules_;
  /// The parameter that takes the place of a node's weight.
  std::map<ValueId, size_t> stand_ins_;
  /// The parameter that changes some rows of it.
  std::map<ValueId, size_t> token_rows_;
};

}  // namespace

std::vector<Module> list_modules(const Graph& graph) {
  using enum Module::Kind;
  const std::string& head = graph.head()->module;
  std::vector<Module> modules;
  for (const Node& node : graph.nodes) {
    if (!node.weight) continue;
    if (!modules.empty() && modules.back().name == node.module) {
      modules.back().has_plain_rows &= !node.is_matmul();
      continue;
    }
    if (graph.weights[*node.weight].name == node.module) continue;  // A bare tensor.
    const bool embeds = node.op.is<op::Embed>();
    const auto& encoding = graph.weights[*node.weight].encoding;
    modules.push_back({node.module, node.op.is<op::Linear>() ? kLinear : (embeds ? kEmbedding : kOther),
                       node.module == head, *node.weight, !encoding || !is_input_major(encoding->layout)});
  }
  return modules;
}

TrainingGraph make_training_graph(Graph graph, Tuning tuning, FunctionRef<DType(DType stored)> operand_type) {
  const size_t stored_weights = graph.weights.size();
  replace_head(graph, tuning);
  keep_only_outputs(graph);
  assign_types(graph, operand_type);

  TrainingGraph out{std::move(tuning), std::move(graph)};
  const Tuner tuner(out, stored_weights);
  if (out.parameters.empty()) throw InputError("there is nothing to train: no module is a target");
  out.training = tuner.lower(Tuner::Mode::kTraining);
  out.evaluation = tuner.lower(Tuner::Mode::kEvaluation);
  if (out.tuning.objective == Objective::kDpo) out.reference = tuner.lower(Tuner::Mode::kReference);
  return out;
}

}  // namespace pintpot
