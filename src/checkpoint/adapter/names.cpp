#include "checkpoint/adapter/names.h"

#include <algorithm>
#include <array>

namespace pintpot {
namespace {

/// Outer modules that a file may have or lack, in any order.
constexpr auto kWrappers = std::to_array<std::string_view>(
    {"model.", "language_model.", "transformer.", "gpt_neox.", "bert.", "distilbert.", "roberta.", "backbone."});

/// Name fragments as files spell them, and as transformers 5 renames them.
constexpr auto kRenamings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".block_sparse_moe.", ".mlp."},
    {".mlp.input_linear.weight.", ".mlp.experts.gate_up_proj."},
    {".mlp.output_linear.weight.", ".mlp.experts.down_proj."},
    {".mlp.router.layer.", ".mlp.router."},
    {".mlp.gate.", ".mlp.router."},
    {".vision_tower.vision_model.", ".vision_tower."},
    {".embed_out.", ".lm_head."},
    {".LayerNorm.gamma.", ".LayerNorm.weight."},
    {".LayerNorm.beta.", ".LayerNorm.bias."},
});

}  // namespace

std::string canonical_name(std::string_view name) {
  while (std::ranges::any_of(kWrappers, [&](std::string_view wrapper) { return name.starts_with(wrapper); })) {
    name.remove_prefix(name.find('.') + 1);
  }
  std::string path = '.' + std::string(name) + '.';
  for (const auto& [stored, loaded] : kRenamings) {
    if (const size_t at = path.find(stored); at != std::string::npos) path.replace(at, stored.size(), loaded);
  }
  return path.substr(1, path.size() - 2);
}

void NameIndex::add(const std::string& stored) { stored_.emplace(canonical_name(stored), stored); }

std::optional<std::string> NameIndex::find(const std::string& name) const {
  const auto [first, end] = stored_.equal_range(canonical_name(name));
  if (std::any_of(first, end, [&](const auto& entry) { return entry.second == name; })) return name;
  return std::distance(first, end) == 1 ? std::optional(first->second) : std::nullopt;
}

}  // namespace pintpot
