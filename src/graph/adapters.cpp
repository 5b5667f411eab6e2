#include "graph/adapters.h"

#include <algorithm>
#include <utility>

#include "graph/experts.h"
#include "ops/arithmetic.h"
#include "ops/lora.h"
#include "tensor/encoding.h"
#include "util/size.h"

namespace pintpot {
namespace {

/// Far enough apart that several threads share the work of making many small weights.
constexpr uint64_t kDerivedAlignment = 64 * kKiB;

bool has_nodes(const Edit& any) {
  return std::holds_alternative<edit::LowRank>(any) || std::holds_alternative<edit::NormalizeRows>(any);
}

bool is_transposed(const Weight& weight) { return weight.encoding && weight.encoding->layout == Layout::kTransposed; }

/// The source's own type if the edits lose nothing in it, and otherwise f32.
DType derived_type(const Recipe& recipe) {
  const auto keeps_type = [&](const Edit& any) {
    const auto* tokens = std::get_if<edit::SetRows>(&any);
    return tokens != nullptr ? tokens->values.dtype == recipe.source.dtype : std::holds_alternative<edit::Grow>(any);
  };
  return std::ranges::all_of(recipe.edits, keeps_type) ? recipe.source.dtype : DType::kF32;
}

Recipe first_edits(Recipe recipe, size_t count) {
  recipe.edits.resize(count);
  recipe.dtype = derived_type(recipe);
  return recipe;
}

class AdapterPass {
 public:
  AdapterPass(Graph& graph, const RecipeMap& tensors, uint32_t derived_file)
      : graph_(graph), tensors_(tensors), derived_file_(derived_file), followers_(graph.weights.size()) {}

  std::vector<DerivedWeight> run() {
    std::vector<bool> only_in_layers(graph_.weights.size(), true);
    for (const WeightId id : expert_weights(graph_, true)) only_in_layers[id] = false;
    for (const Node& node : graph_.nodes) {
      if (node.weight && !node.op.is<op::Linear>()) only_in_layers[*node.weight] = false;
    }
    for (WeightId id = 0; id < only_in_layers.size(); ++id) split_edits(id, only_in_layers[id]);

    for (const Node& node : std::exchange(graph_.nodes, {})) {
      graph_.nodes.push_back(node);
      if (!node.weight) continue;
      for (const Follower& follower : followers_[*node.weight]) follow(node, follower);
    }
    return std::move(derived_);
  }

 private:
  /// An edit that is computed after its layer: LoRA's two matmuls, or DoRA's gain if there is no `down`.
  struct Follower {
    std::optional<WeightId> down;
    WeightId last;
    float scale = 1;
  };

  WeightId add_weight(std::string name, const StoredTensor& tensor, size_t rows, size_t columns) {
    graph_.weights.push_back({{tensor.dtype, rows, columns, tensor.file, tensor.offset}, std::move(name)});
    return graph_.weights.size() - 1;
  }

  void derive(WeightId id, Recipe recipe) {
    Weight& weight = graph_.weights[id];
    weight.dtype = recipe.dtype;
    if (!is_transposed(weight)) weight.encoding = nullptr;
    weight.file = derived_file_;
    weight.offset =
        derived_.empty() ? 0 : round_up(derived_.back().offset + derived_.back().recipe.bytes(), kDerivedAlignment);
    derived_.push_back({weight.name, std::move(recipe), weight.offset});
  }

  void split_edits(WeightId id, bool can_follow) {
    const Weight weight = graph_.weights[id];
    const Recipe& recipe = tensors_.at(weight.name);
    size_t step = recipe.edits.size();
    while (can_follow && step > 0 && has_nodes(recipe.edits[step - 1])) --step;
    if (step > 0) derive(id, first_edits(recipe, step));

    for (; step < recipe.edits.size(); ++step) {
      if (const auto* lora = std::get_if<edit::LowRank>(&recipe.edits[step])) {
        // The factors of a transposed matrix are transposed too, and so they change sides.
        const bool transposed = is_transposed(weight);
        const WeightId down =
            add_weight(weight.name + " (lora_A)", transposed ? lora->left : lora->right, lora->rank, weight.columns);
        const WeightId up =
            add_weight(weight.name + " (lora_B)", transposed ? lora->right : lora->left, weight.rows, lora->rank);
        if (transposed) graph_.weights[down].encoding = graph_.weights[up].encoding = weight.encoding;
        graph_.weights[down].adapted_type = graph_.weights[up].adapted_type = graph_.weights[id].matmul_type();
        followers_[id].push_back({down, up, lora->scale});
        continue;
      }
      Recipe gains = first_edits(recipe, step + 1);
      std::get<edit::NormalizeRows>(gains.edits.back()).only_gains = true;
      gains.shape = {weight.rows};
      followers_[id].push_back({.last = add_weight(weight.name + " (DoRA's gains)", recipe.source, 1, weight.rows)});
      derive(followers_[id].back().last, std::move(gains));
    }
  }

  /// The follower takes over the layer's result, so that the readers of that need not change.
  void follow(const Node& layer, const Follower& follower) {
    const size_t width = graph_.result(layer).width;
    const ValueId before = graph_.nodes.back().outputs[0] = graph_.add_value({layer.rows, width});
    const auto add = [&](Op op, std::vector<ValueId> inputs, size_t columns, std::optional<WeightId> weight,
                         ValueId result = kNoValue) {
      return graph_.add({std::move(op), std::move(inputs), columns, weight, layer.module, DType::kF32, layer.rows},
                        result);
    };
    if (follower.down) {
      const size_t rank = graph_.weights[*follower.down].rows;
      const ValueId down = add(op::Linear{}, layer.inputs, rank, follower.down);
      const ValueId scaled = add(op::Scale{follower.scale}, {down}, rank, std::nullopt);
      add(op::LoraUp{.is_frozen = true}, {scaled, before}, width, follower.last, layer.result());
    } else {
      add(op::Gain{}, {before}, width, follower.last, layer.result());
    }
  }

  Graph& graph_;
  const RecipeMap& tensors_;
  uint32_t derived_file_;
  /// For each of the family's weights.
  std::vector<std::vector<Follower>> followers_;
  std::vector<DerivedWeight> derived_;
};

}  // namespace

std::vector<DerivedWeight> add_adapters(Graph& graph, const RecipeMap& tensors, uint32_t derived_file) {
  return AdapterPass(graph, tensors, derived_file).run();
}

}  // namespace pintpot
