#pragma once

#include "runtime/batch.h"
#include "runtime/trainer.h"

namespace pintpot {

/// Whole examples, packed end to end for one pass.
class TrainingBatch {
 public:
  /// What training needs to know of one kind of Rows.
  struct Side {
    /// For dropout. A key depends on the example and the position, not on the row.
    std::vector<uint64_t> keys;
    /// Each example's first row, and then the number of rows.
    std::vector<size_t> starts = {0};
  };

  /// The examples from the first on that one pass holds, in whole groups. Throws Error if there are none.
  static size_t count_fitting(std::span<const Example> examples, size_t group, const TrainingPlan& plan);

  explicit TrainingBatch(std::span<const Example> examples);
  TrainingBatch(const TrainingBatch&) = delete;

  const Batch& batch() const { return batch_; }
  const Side& side(Rows rows) const { return sides_.at(rows); }
  RowCounts counts() const {
    return {side(Rows::kAll).keys.size(), side(Rows::kOutputs).keys.size(), side(Rows::kSource).keys.size()};
  }

 private:
  void end_example(Rows rows);

  Batch batch_;
  std::map<Rows, Side> sides_ = {{Rows::kAll, {}}, {Rows::kOutputs, {}}, {Rows::kSource, {}}, {Rows::kOne, {}}};
  std::vector<PageId> pages_;
};

}  // namespace pintpot
