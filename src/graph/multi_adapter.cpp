#include "graph/multi_adapter.h"

#include <map>

#include "graph/experts.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

/// Copies one graph into the joint one, a node of the family's at a time.
class AdapterCopier {
 public:
  AdapterCopier(const Graph& from, Graph& joint, bool shares_weights)
      : from_(from), joint_(joint), shares_weights_(shares_weights) {}

  bool is_done() const { return moved_.size() == from_.nodes.size(); }
  const Node& next() const { return from_.nodes[moved_.size()]; }

  ValueId copy_next() {
    Node node = next();
    for (ValueId& input : node.inputs) input = moved_[input];
    if (node.weight && !shares_weights_) {
      const auto [entry, is_new] = weights_.try_emplace(*node.weight, joint_.weights.size());
      if (is_new) joint_.weights.push_back(from_.weights[*node.weight]);
      node.weight = entry->second;
    }
    return moved_.emplace_back(joint_.add(std::move(node)));
  }
  void share_next(ValueId value) { moved_.push_back(value); }

  /// The nodes that adapters have put after the last one. Returns the result of them all.
  ValueId copy_followers() {
    while (!is_done() && is_follower(next())) copy_next();
    return moved_.back();
  }
  void replace_result(ValueId value) { moved_.back() = value; }

 private:
  bool has_added_weight(const Node& node) const { return node.weight && !from_.weights[*node.weight].is_base; }

  bool is_follower(const Node& node) const {
    if (!std::holds_alternative<op::Add>(node.op)) return has_added_weight(node);
    const Node& addend = from_.nodes[node.inputs[1]];
    return addend.is_matmul() && has_added_weight(addend);
  }

  const Graph& from_;
  Graph& joint_;
  const bool shares_weights_;
  std::vector<ValueId> moved_;
  std::map<WeightId, WeightId> weights_;
};

[[noreturn]] void refuse_variant(const Variant& variant, std::string_view change) {
  throw InputError("{} changes {}, so it cannot share a batch with its base: give it as MODEL instead", variant.name,
                   change);
}

/// Whether a second copy of the node could run beside the first, for the same rows.
bool can_run_twice(const Node& node) {
  return node.rows != Rows::kOne && (traits_of(node.op).row_wise || traits_of(node.op).weight == WeightUse::kRows);
}

}  // namespace

Graph join_adapters(const Graph& base, std::span<const Variant> variants) {
  Graph joint{.weights = base.weights};
  AdapterCopier original(base, joint, true);
  std::vector<AdapterCopier> copiers;
  for (const Variant& variant : variants) {
    copiers.emplace_back(variant.graph, joint, false);
    for (const WeightId id : expert_weights(variant.graph, true)) {
      if (variant.graph.weights[id].file != Variant::kUnchanged) refuse_variant(variant, "experts or their router");
    }
  }

  while (!original.is_done()) {
    const Node& layer = original.next();
    const ValueId shared = original.copy_next();
    ValueId result = original.copy_followers();
    for (uint32_t i = 0; i < variants.size(); ++i) {
      AdapterCopier& copier = copiers[i];
      if (copier.is_done() || copier.next().op.index() != layer.op.index() || copier.next().width != layer.width) {
        refuse_variant(variants[i], "the vocabulary or the head");
      }
      const std::optional<WeightId> weight = copier.next().weight;
      if (!weight || variants[i].graph.weights[*weight].file == Variant::kUnchanged) {
        copier.share_next(shared);
      } else {
        if (!can_run_twice(layer)) refuse_variant(variants[i], base.weights[*layer.weight].name);
        copier.copy_next();
      }
      if (const ValueId own = copier.copy_followers(); own != shared) {
        result = joint.add(
            {.op = op::SelectAdapter{i + 1}, .inputs = {result, own}, .width = layer.width, .rows = layer.rows});
      }
    }
    original.replace_result(result);
    for (AdapterCopier& copier : copiers) copier.replace_result(result);
  }
  return joint;
}

std::vector<uint32_t> sole_adapter_ids(const Graph& graph) {
  constexpr uint32_t kUnread = UINT32_MAX;
  std::vector<uint32_t> variants(graph.nodes.size(), kUnread);
  for (size_t id = variants.size(); id-- > 0;) {
    if (variants[id] == kUnread) variants[id] = 0;
    const Node& node = graph.nodes[id];
    const auto* selection = std::get_if<op::SelectAdapter>(&node.op);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const uint32_t reader = selection != nullptr && i == 1 ? selection->adapter_id : variants[id];
      uint32_t& sole = variants[node.inputs[i]];
      sole = sole == kUnread || sole == reader ? reader : 0;
    }
  }
  return variants;
}

}  // namespace pintpot
