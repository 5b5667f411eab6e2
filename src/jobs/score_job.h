#pragma once

#include "jobs/example_spool.h"
#include "pintpot/model.h"
#include "setup/planned_model.h"

namespace pintpot {

class ScoreJob final : public Job {
 public:
  /// One that is to run again plans for more than its rows need, if the budget allows, and then keeps its engine.
  enum class Runs : bool { kOnce, kAgain };
  /// There is always room to encode a row of this size beside a kept engine.
  static constexpr uint64_t kShortRowBytes = 4 * kKiB;

  ScoreJob(ModelFiles& files, const InferenceOptions& inference, const Resources& resources, Runs runs);

  /// Reads the rows of the next run, and plans for them unless the engine will do.
  void take(RowSource& rows, ScoreListener listener, RewardListener rewards);
  JobPlan plan() const override { return model_.plan(); }
  JobSummary run() override;

 private:
  void make_room_to_encode(const Row& row);
  /// `encoding` is the phase in which rows as large as `largest` are encoded.
  void fit(const Workload& work, const RowSizes& largest, Phase encoding);
  bool fit_with_room_to_spare();

  PlannedModel model_;
  JobSummary summary_;
  bool keeps_engine_ = false;
  const Runs runs_;
  std::optional<ExampleSpool> spool_;
  Workload rows_;
  ScoreListener listener_;
  RewardListener rewards_;

  /// What a kept engine's plan has room for.
  Workload room_;
  uint64_t row_bytes_ = kShortRowBytes;
  bool counts_tokenizer_ = false;
  bool counts_template_ = false;
};

}  // namespace pintpot
