#pragma once

#include "jobs/example_runner.h"
#include "pintpot/model.h"

namespace pintpot {

class ScoreJob final : public Job {
 public:
  ScoreJob(ModelFiles& files, const InferenceOptions& inference, const Resources& resources, Runs runs);

  /// Reads the rows of the next run.
  void take(RowSource& rows, ScoreListener listener, RewardListener rewards);
  JobPlan plan() const override { return model_.plan(); }
  JobSummary run() override;

 private:
  PlannedModel model_;
  ExampleRunner runner_;
  ScoreListener listener_;
  RewardListener rewards_;
};

}  // namespace pintpot
