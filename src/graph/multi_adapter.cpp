#include "graph/multi_adapter.h"

#include <map>

#include "graph/experts.h"
#include "ops/arithmetic.h"
#include "ops/select.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

/// Copies one graph into the joint one, a node of the family's at a time.
class AdapterCopier {
 public:
  AdapterCopier(const Graph& from, Graph& joint, bool shares_weights)
      : from_(from), joint_(joint), shares_weights_(shares_weights), moved_(from.values.size()) {
    for (const auto& [name, value] : from.inputs) {
      if (!joint.inputs.contains(name)) joint.inputs[name] = joint.add_value(from.values[value]);
      moved_[value] = joint.inputs[name];
    }
  }

  bool is_done() const { return next_ == from_.nodes.size(); }
  const Node& next() const { return from_.nodes[next_]; }
  size_t next_width() const { return from_.result(next()).width; }
  ValueId moved(ValueId value) const { return moved_[value]; }

  ValueId copy_next() {
    Node node = from_.nodes[next_++];
    for (ValueId& input : node.inputs) input = moved_[input];
    for (ValueId& output : node.outputs) output = moved_[output] = joint_.add_value(from_.values[output]);
    if (node.weight && !shares_weights_) {
      const auto [entry, is_new] = weights_.try_emplace(*node.weight, joint_.weights.size());
      if (is_new) joint_.weights.push_back(from_.weights[*node.weight]);
      node.weight = entry->second;
    }
    return joint_.nodes.emplace_back(std::move(node)).result();
  }
  void share_next(ValueId value) { moved_[from_.nodes[next_++].result()] = value; }

  /// Copies the nodes that adapters have put after the last one, and returns the result of them all.
  ValueId copy_followers() {
    while (!is_done() && is_follower(next())) copy_next();
    return moved_[last().result()];
  }
  void replace_result(ValueId value) { moved_[last().result()] = value; }

 private:
  const Node& last() const { return from_.nodes[next_ - 1]; }
  bool has_added_weight(const Node& node) const { return node.weight && !from_.weights[*node.weight].is_base; }

  bool is_follower(const Node& node) const {
    return has_added_weight(node.op.is<op::Scale>() && last().op.is<op::Linear>() ? last() : node);
  }

  const Graph& from_;
  Graph& joint_;
  const bool shares_weights_;
  /// For each value, its number in the joint graph.
  std::vector<ValueId> moved_;
  size_t next_ = 0;
  std::map<WeightId, WeightId> weights_;
};

[[noreturn]] void refuse_adapter(const AdapterGraph& adapter, std::string_view change) {
  throw InputError("{} changes {}, so it cannot share a batch with its base: give it as MODEL instead", adapter.name,
                   change);
}

/// Whether a second copy of the node could run beside the first, for the same rows.
bool can_run_twice(const Node& node) {
  return node.rows != Rows::kOne && (node.op.traits().row_wise || node.op.traits().weight == WeightUse::kRows);
}

}  // namespace

Graph join_adapters(const Graph& base, std::span<const AdapterGraph> adapters) {
  Graph joint{.weights = base.weights};
  AdapterCopier original(base, joint, true);
  std::vector<AdapterCopier> copiers;
  for (const AdapterGraph& adapter : adapters) {
    copiers.emplace_back(adapter.graph, joint, false);
    for (const WeightId id : expert_weights(adapter.graph, true)) {
      if (adapter.graph.weights[id].file != AdapterGraph::kUnchanged)
        refuse_adapter(adapter, "experts or their router");
    }
  }

  while (!original.is_done()) {
    const Node& layer = original.next();
    const size_t width = original.next_width();
    const ValueId shared = original.copy_next();
    ValueId result = original.copy_followers();
    for (uint32_t i = 0; i < adapters.size(); ++i) {
      AdapterCopier& copier = copiers[i];
      if (copier.is_done() || copier.next().op.traits().name != layer.op.traits().name ||
          copier.next_width() != width) {
        refuse_adapter(adapters[i], "the vocabulary or the head");
      }
      const std::optional<WeightId> weight = copier.next().weight;
      if (!weight || adapters[i].graph.weights[*weight].file == AdapterGraph::kUnchanged) {
        copier.share_next(shared);
      } else {
        if (!can_run_twice(layer)) refuse_adapter(adapters[i], base.weights[*layer.weight].name);
        copier.copy_next();
      }
      if (const ValueId own = copier.copy_followers(); own != shared) {
        result =
            joint.add({.op = op::SelectAdapter{i + 1}, .inputs = {result, own}, .width = width, .rows = layer.rows});
      }
    }
    original.replace_result(result);
    for (AdapterCopier& copier : copiers) copier.replace_result(result);
  }
  for (const auto& [name, value] : base.outputs) joint.outputs[name] = original.moved(value);
  return joint;
}

std::vector<uint32_t> sole_adapter_ids(const Graph& graph) {
  constexpr uint32_t kUnread = UINT32_MAX;
  std::vector<uint32_t> of_values(graph.values.size(), kUnread);
  std::vector<uint32_t> of_nodes(graph.nodes.size());
  for (size_t index = graph.backward_start(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    if (of_values[node.result()] != kUnread) of_nodes[index] = of_values[node.result()];
    const auto* selection = node.op.as<op::SelectAdapter>();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kNoValue) continue;
      const uint32_t reader = selection != nullptr && i == 1 ? selection->adapter_id : of_nodes[index];
      uint32_t& sole = of_values[node.inputs[i]];
      sole = sole == kUnread || sole == reader ? reader : 0;
    }
  }
  return of_nodes;
}

}  // namespace pintpot
