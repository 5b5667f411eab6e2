#include "graph/training.h"

#include <algorithm>
#include <map>
#include <utility>

#include "graph/autodiff.h"
#include "graph/passes.h"
#include "ops/arithmetic.h"
#include "ops/attention.h"
#include "ops/columns.h"
#include "ops/copy.h"
#include "ops/cross_entropy.h"
#include "ops/embed.h"
#include "ops/linear.h"
#include "ops/lora.h"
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

/// A pass holds whole sequences, so no layer's keys outlive it and all layers can use the same pages. Attention to a
/// source also gets the source's keys and values as inputs, so that their gradients flow. The head gives the logsumexp
/// too.
void use_training_ops(Graph& graph) {
  using enum op::Attention::Role;
  std::vector<ValueId> source;
  for (Node& node : graph.nodes) {
    if (node.op.is<op::CrossEntropy>()) {
      node.inputs.resize(2, kNoValue);
      graph.values[node.result()].width = 2;
    }
    auto* attention = node.op.as<op::Attention>();
    if (attention == nullptr) continue;
    attention->layer = 0;
    if (attention->role == kWriteSource) {
      source = node.inputs;
    } else if (attention->role != kCausal) {
      node.inputs.resize(2, kNoValue);
      node.inputs.insert(node.inputs.end(), source.begin(), source.end());
    }
  }
}

/// Lists the parameters of a tuning, and finds the nodes of a graph that they change.
struct Targets {
  struct Tuned {
    /// Indexes of nodes. The module's own layer comes first.
    std::vector<size_t> nodes;
    const LoraTarget* lora = nullptr;
    size_t first_factor = 0;
    /// LoRA comes after frozen adapters and before the bias, as it will once it is saved and frozen itself.
    size_t before_lora = 0;
  };

  /// Matmuls that are trained whole leave int8, which changes `base`.
  Targets(Graph& base, const Tuning& chosen) : graph(base), tuning(chosen) {
    for (size_t at = 0; at < graph.nodes.size(); ++at) modules[graph.nodes[at].module].nodes.push_back(at);
    modules.erase("");
    for (const LoraTarget& target : tuning.lora) add_lora(target);
    for (const std::string& name : tuning.whole_modules) add_whole(name);
    for (const TokenRowsTarget& target : tuning.token_rows) add_token_rows(target);
  }

  Graph& graph;
  const Tuning& tuning;
  std::vector<Parameter> parameters;
  std::map<std::string, Tuned> modules;
  /// By the index of a node: the parameter that replaces its weight, and the one that changes some rows of it.
  std::map<size_t, size_t> replacements;
  std::map<size_t, size_t> token_rows;

 private:
  Tuned& find(const std::string& name) {
    const auto found = modules.find(name);
    if (found == modules.end()) throw InputError("cannot train {}: the model has no such module", name);
    return found->second;
  }

  void add_lora(const LoraTarget& target) {
    using enum Parameter::Role;
    Tuned& module = find(target.module);
    module.lora = &target;
    module.first_factor = parameters.size();
    const Node& layer = graph.nodes[module.nodes.front()];
    const bool embeds = layer.op.is<op::Embed>();
    if (!embeds && !layer.op.is<op::Linear>()) {
      throw InputError("cannot put LoRA on {}, which is no linear layer or embedding of tokens", target.module);
    }
    for (const size_t at : module.nodes) {
      if (!graph.nodes[at].op.is<op::AddBias>()) module.before_lora = at;
    }
    const Weight& weight = graph.weights[*layer.weight];
    parameters.push_back({target.module + (embeds ? ".lora_embedding_A" : ".lora_A.weight"),
                          {target.rank, embeds ? weight.rows : weight.columns},
                          embeds ? kEmbeddingA : kLoraA});
    parameters.push_back({target.module + (embeds ? ".lora_embedding_B" : ".lora_B.weight"),
                          {graph.result(layer).width, target.rank},
                          embeds ? kEmbeddingB : kLoraB});
  }

  void add_whole(const std::string& name) {
    std::vector<size_t> nodes = find(name).nodes;
    if (replacements.contains(nodes.front())) return;
    const auto is_bias = [&](size_t id) {
      const Node& node = graph.nodes[id];
      return node.weight && graph.weights[*node.weight].name.ends_with(".bias");
    };
    std::ranges::stable_sort(nodes, {}, is_bias);
    if (nodes.size() > 1 && !is_bias(nodes[1])) {
      throw InputError("cannot train all of {} under a frozen adapter that has LoRA on it: merge that first", name);
    }
    for (const size_t id : nodes) {
      Node& node = graph.nodes[id];
      Weight& weight = graph.weights[*node.weight];
      if (weight.name == name || (weight.encoding && weight.encoding->layout == Layout::kTransposed)) {
        throw InputError("cannot train all of {}, because of how it is stored", name);
      }
      weight.rounding = InputRounding::kNone;
      if (auto* linear = node.op.as<op::Linear>()) linear->rounding = InputRounding::kNone;
      const bool is_vector = node.op.traits().weight == WeightUse::kWhole;
      replacements[id] = parameters.size();
      parameters.push_back({name + (is_bias(id) ? ".bias" : ".weight"),
                            is_vector ? Shape{weight.columns} : Shape{weight.rows, weight.columns},
                            weight.is_base ? Parameter::Role::kWhole : Parameter::Role::kNewHead, !is_vector,
                            *node.weight});
    }
  }

  void add_token_rows(const TokenRowsTarget& target) {
    std::vector<WeightId> weights;
    for (const std::string& name : target.modules) {
      const size_t layer =
          *std::ranges::find_if(find(name).nodes, [&](size_t id) { return !graph.nodes[id].op.is<op::Vector>(); });
      token_rows[layer] = parameters.size();
      weights.push_back(*graph.nodes[layer].weight);
    }
    parameters.push_back({.name = target.modules.front() + ".token_adapter.trainable_tokens_delta",
                          .shape = {target.tokens.size(), graph.weights[weights.front()].columns},
                          .role = Parameter::Role::kTokenRows,
                          .weight = weights.front(),
                          .tokens = target.tokens,
                          .tied_weight = weights.back()});
  }
};

/// The pass that adds parameters and dropout to a forward graph. Nodes that it puts after a node take over that node's
/// result, so that its readers need not change.
class ParameterPass {
 public:
  ParameterPass(const Targets& targets, bool drops)
      : targets_(targets),
        base_(targets.graph),
        drops_(drops),
        out_{{}, base_.values, {}, base_.inputs, base_.outputs} {}

  Graph run() && {
    for (size_t at = 0; at < base_.nodes.size(); ++at) copy_node(at);
    return std::move(out_);
  }

 private:
  void copy_node(size_t at) {
    Node node = base_.nodes[at];
    rows_ = node.rows;
    const DropoutSite dropout = site(targets_.tuning.base_dropout ? base_.result(node).dropout_rate : 0);
    const bool attends = node.op.is<op::Attention>();
    if (attends) node.dropout = dropout;
    if (auto* embed = node.op.as<op::Embed>()) embed->padding_token = targets_.tuning.padding_token;
    if (targets_.replacements.contains(at)) node.parameter = targets_.replacements.at(at);

    if (!targets_.token_rows.contains(at)) {
      out_.nodes.push_back(std::move(node));
    } else if (node.op.is<op::Embed>()) {
      embed_with_token_rows(std::move(node), targets_.token_rows.at(at));
    } else {
      head_with_token_rows(std::move(node), targets_.token_rows.at(at));
    }
    const auto module = targets_.modules.find(base_.nodes[at].module);
    if (module != targets_.modules.end() && module->second.lora != nullptr && at == module->second.before_lora) {
      add_lora(module->second);
    }
    if (!attends && dropout.rate > 0) {
      const auto [before, result] = take_result();
      out_.nodes.push_back({op::Combine{}, {kNoValue, before}, {result}, dropout, rows_});
    }
  }

  DropoutSite site(float rate) { return drops_ && rate > 0 ? DropoutSite{rate, sites_++} : DropoutSite{}; }

  ValueId add(Op op, std::vector<ValueId> inputs, size_t width, DType dtype = DType::kF32) {
    return out_.add({.op = std::move(op), .inputs = std::move(inputs), .width = width, .dtype = dtype, .rows = rows_});
  }

  /// Gives the last node a new result. Returns that, and the old one for a later node to write.
  std::pair<ValueId, ValueId> take_result() {
    ValueId& output = out_.nodes.back().outputs[0];
    const ValueId result = std::exchange(output, out_.add_value(out_.shape_of(output)));
    return {output, result};
  }

  /// A parameter as [rank, width], whatever its shape in a file, so that A and B need the same kernels. A tied
  /// embedding and head get the same value, so that both add to one gradient.
  ValueId factor(size_t index) {
    if (!factors_.contains(index)) {
      const Parameter& parameter = targets_.parameters[index];
      const size_t rank = parameter.shape[parameter.is_transposed() ? 1 : 0];
      factors_[index] =
          out_.add_value({Rows::kOne, parameter.elements() / rank, DType::kF32, {{index, Part::kValues, rank}}});
    }
    return factors_[index];
  }

  void add_lora(const Targets::Tuned& module) {
    const Node& layer = base_.nodes[module.nodes.front()];
    const LoraTarget& lora = *module.lora;
    const DropoutSite dropout = site(lora.dropout);
    const ValueId a = factor(module.first_factor);
    const auto [before, result] = take_result();
    ValueId low_rank = 0;
    DType dtype = DType::kF32;
    if (layer.op.is<op::Embed>()) {
      low_rank = add(op::GatherColumns{targets_.tuning.padding_token}, {a}, lora.rank);
    } else {
      ValueId x = layer.inputs[0];
      const ValueInfo shape = out_.shape_of(x);
      dtype = shape.dtype;
      if (dropout.rate > 0) {
        x = add(op::Combine{}, {kNoValue, x}, shape.width, shape.dtype);
        out_.nodes.back().dropout = dropout;
        // Modules share their input, so dropping it again costs less than saving a copy for each.
        out_.values[x].is_recomputed = true;
      }
      low_rank = add(op::LoraDown{}, {x, a}, lora.rank);
    }
    low_rank = add(op::Scale{lora.scale}, {low_rank}, lora.rank, dtype);
    out_.nodes.push_back({op::LoraUp{}, {low_rank, before, factor(module.first_factor + 1)}, {result}, {}, rows_});
  }

  void embed_with_token_rows(Node embedding, size_t parameter) {
    const auto one_hot = [&](const std::vector<int32_t>& tokens) {
      const ValueId matches = add(op::MatchTokens{tokens}, {}, tokens.size());
      out_.values[matches].is_recomputed = true;
      return matches;
    };
    out_.nodes.push_back(std::move(embedding));
    const auto [before, result] = take_result();
    std::vector<int32_t> tokens = targets_.parameters[parameter].tokens;
    std::vector inputs = {one_hot(tokens), before, factor(parameter)};
    if (const auto padding = std::ranges::find(tokens, targets_.tuning.padding_token); padding != tokens.end()) {
      *padding = -1;
      inputs.push_back(one_hot(tokens));
    }
    out_.nodes.push_back({op::LoraUp{}, std::move(inputs), {result}, {}, rows_});
  }

  /// The changed rows add to their tokens' logits: inside a fused head, or else one column at a time.
  void head_with_token_rows(Node head, size_t parameter) {
    const std::vector<int32_t>& tokens = targets_.parameters[parameter].tokens;
    const ValueId x = head.inputs[0];
    const ValueId added = add(op::LoraDown{}, {x, factor(parameter)}, tokens.size());
    Node& copy = out_.nodes.emplace_back(std::move(head));
    if (auto* fused = copy.op.as<op::CrossEntropy>()) {
      fused->tokens = tokens;
      return copy.inputs.push_back(added);
    }
    for (size_t i = 0; i < tokens.size(); ++i) {
      const auto [before, result] = take_result();
      const ValueId column = add(op::TakeColumns{i}, {added}, 1);
      out_.nodes.push_back({op::AddToColumns{static_cast<size_t>(tokens[i])}, {before, column}, {result}, {}, rows_});
    }
  }

  const Targets& targets_;
  const Graph& base_;
  const bool drops_;
  Graph out_;
  /// Those of the node that is being copied.
  Rows rows_;
  uint32_t sites_ = 0;
  std::map<size_t, ValueId> factors_;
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

TrainingGraph make_training_graph(Graph graph, Tuning tuning, const Precision& precision) {
  replace_head(graph, tuning);
  keep_only_outputs(graph);
  assign_types(graph, precision);
  use_training_ops(graph);

  Targets targets(graph, tuning);
  if (targets.parameters.empty()) throw InputError("there is nothing to train: no module is a target");
  Graph evaluation = ParameterPass(targets, false).run();
  Graph training = differentiate(ParameterPass(targets, true).run());
  recompute(training);
  return {std::move(tuning), std::move(graph), std::move(targets.parameters), std::move(evaluation),
          std::move(training)};
}

void add_parameters(Graph& graph, const Tuning& tuning) {
  Graph tuned = ParameterPass(Targets(graph, tuning), false).run();
  tuned.weights = std::move(graph.weights);
  graph = std::move(tuned);
}

}  // namespace pintpot
