#include "runtime/training_batch.h"

#include <numeric>

#include "pintpot/error.h"

namespace pintpot {

size_t count_terms(Objective objective, std::span<const Example> examples) {
  if (objective != Objective::kSft) return examples.size() / 2;
  size_t targets = 0;
  for (const Example& example : examples) {
    targets += std::ranges::count_if(example.targets, [](int32_t target) { return target >= 0; });
  }
  return targets;
}

size_t TrainingBatch::count_fitting(std::span<const Example> examples, size_t group, const TrainingPlan& plan) {
  RowCounts rows{};
  size_t count = 0;
  for (; count < std::min(examples.size(), plan.examples); ++count) {
    rows.all += examples[count].tokens.size();
    rows.outputs += count_terms(Objective::kSft, examples.subspan(count, 1));
    rows.source += examples[count].source.size();
    if (rows.all > plan.rows.all || rows.outputs > plan.rows.outputs || rows.source > plan.rows.source) break;
  }
  if (count < group) throw Error("an example is longer than those that training was planned for");
  // Even passes, since a short one at the end would visit every weight for little work.
  const size_t groups = examples.size() / group;
  return ceil_div(groups, ceil_div(groups, count / group)) * group;
}

TrainingBatch::TrainingBatch(std::span<const Example> examples) {
  const auto pages_for = [](const std::vector<int32_t>& tokens) { return ceil_div(tokens.size(), kPageTokens); };
  for (const Example& example : examples) {
    pages_.resize(pages_.size() + pages_for(example.tokens) + pages_for(example.source));
  }
  std::iota(pages_.begin(), pages_.end(), 0);
  std::span<const PageId> free_pages = pages_;

  const auto pack = [&](const std::vector<int32_t>& tokens, uint64_t key, Rows rows, PackedTokens& packed) {
    const Segment segment{packed.tokens.size(), tokens.size(), 0, free_pages.first(pages_for(tokens))};
    free_pages = free_pages.subspan(segment.pages.size());
    packed.segments.push_back(segment);
    packed.tokens.insert(packed.tokens.end(), tokens.begin(), tokens.end());
    for (size_t i = 0; i < tokens.size(); ++i) sides_[rows].keys.push_back(mix(key, i));
    end_example(rows);
    return segment;
  };
  for (const Example& example : examples) {
    const Segment own = pack(example.tokens, mix(example.key, 0), Rows::kAll, batch_.sequences);
    for (size_t i = 0; i < example.targets.size(); ++i) {
      if (example.targets[i] < 0) continue;
      batch_.output_rows.push_back(own.first_row + i);
      batch_.targets.push_back(example.targets[i]);
      sides_[Rows::kOutputs].keys.push_back(side(Rows::kAll).keys[own.first_row + i]);
    }
    end_example(Rows::kOutputs);
    if (example.source.empty()) continue;
    const Segment source = pack(example.source, mix(example.key, 1), Rows::kSource, batch_.sources);
    batch_.sources.source_views.push_back({source.first_row, source.rows, 0, source.pages, source.rows});
    batch_.sequences.source_views.push_back({own.first_row, own.rows, 0, source.pages, source.rows});
  }
}

void TrainingBatch::end_example(Rows rows) {
  Side& side = sides_[rows];
  side.starts.push_back(side.keys.size());
}

}  // namespace pintpot
