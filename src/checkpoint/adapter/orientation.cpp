#include "checkpoint/adapter/orientation.h"

#include <algorithm>

#include "checkpoint/adapter/names.h"
#include "checkpoint/safetensors_writer.h"
#include "tensor/encoding.h"

namespace pintpot {

bool has_conv1d_name(std::string_view module) {
  return leaf_of(module).starts_with("c_") || leaf_of(module) == "q_attn";
}

bool is_listed_expert(std::string_view module) {
  const std::string_view list = parent_of(module);
  return list.ends_with(".experts.gate_up_projs") || list.ends_with(".experts.down_projs");
}

void stack_listed_experts(RecipeMap& tensors) {
  const auto is_turned = [](const auto& entry) {
    return entry.second.transposes && is_listed_expert(parent_of(entry.first));
  };
  if (std::ranges::none_of(tensors, is_turned)) return;
  std::vector<std::pair<std::string, std::string>> renamed;
  for (const auto& [name, recipe] : tensors) {
    const std::string_view module = parent_of(name);
    if (is_listed_expert(module)) {
      const std::string_view list = parent_of(module);
      const std::string stack = std::format("{}{}", list.substr(0, list.size() - 1), recipe.transposes ? "" : "_bias");
      renamed.emplace_back(name, name_in_stack(stack, leaf_of(module)));
    } else if (module.ends_with(".mlp.router.linear")) {
      renamed.emplace_back(name, std::format("{}.{}", parent_of(module), leaf_of(name)));
    }
  }
  for (auto& [from, to] : renamed) {
    auto node = tensors.extract(from);
    node.key() = std::move(to);
    tensors.insert(std::move(node));
  }
}

Recipe oriented(std::string_view name, const StoredTensor& stored, const ModuleFacts& modules,
                Orientation orientation) {
  const size_t rank = stored.shape.size();
  const bool is_layer = rank == 2 && modules.has_conv1d && has_conv1d_name(parent_of(name));
  Recipe recipe(stored);
  if (quantizes_layers(orientation) && is_layer && !stored.encoding && is_plain_float(stored.dtype)) {
    StoredTensor turned = stored;
    std::swap(turned.shape[0], turned.shape[1]);
    turned.encoding = std::make_shared<Encoding>(Encoding{std::string(dtype_name(stored.dtype)), Layout::kTransposed});
    return Recipe(turned);
  }
  const bool is_listed = rank == 2 && is_listed_expert(parent_of(name));
  const bool is_expert = modules.experts == ModuleFacts::Experts::kInputMajorUnlessQuantized &&
                         (is_listed || (rank == 3 && stored.encoding));
  if (is_expert ? orientation == Orientation::kAsPlain || orientation == Orientation::kLayersAsQuantized
                : orientation == Orientation::kAsPlain && is_layer && stored.encoding) {
    if (!stored.encoding) recipe.source.encoding = std::make_shared<Encoding>();
    recipe.transposes = true;
    std::swap(recipe.shape[rank - 2], recipe.shape[rank - 1]);
    recipe.columns = recipe.shape.back();
  }
  return recipe;
}

}  // namespace pintpot
