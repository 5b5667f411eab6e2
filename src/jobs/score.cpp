#include <cmath>

#include "jobs/example_task.h"
#include "jobs/ranks/spread_rows.h"
#include "jobs/score_job.h"

namespace pintpot {
namespace {

class ScoreTask final : public ExampleTask {
 public:
  ScoreTask(EncodedRow example, const ScoreListener& listener) : ExampleTask(std::move(example)), listener_(listener) {}

  void publish() override {
    if (finished) listener_(logprobs_);
  }

 private:
  void take(std::span<float> result, TokenId /*target*/) override {
    logprobs_.push_back(result.front());
    if (!std::isfinite(logprobs_.back())) throw Error("a score is not finite: the weights are damaged");
  }

  const ScoreListener& listener_;
  std::vector<float> logprobs_;
};

/// Then the graph's result is the score itself.
bool has_reward_head(ModelFiles& files) {
  bool found = files.checkpoint().find(kScoreWeight) != nullptr;
  for (size_t i = 0; i < files.adapter_count(); ++i) found |= files.adapter(i).replacements().contains(kScoreWeight);
  return found;
}

}  // namespace

ScoreJob::ScoreJob(ModelFiles& files, const InferenceOptions& inference, const Resources& resources, Runs runs)
    : model_(files, inference, resources,
             has_reward_head(files) ? PlannedModel::Output::kEveryLogit : PlannedModel::Output::kTargetScores),
      runner_(model_, runs) {}

void ScoreJob::take(RowSource& rows, ScoreListener listener, RewardListener rewards) {
  listener_ = std::move(listener);
  rewards_ = std::move(rewards);
  runner_.take(rows, [&](const Row& row, ExampleSpool& spool) {
    for (const Row* side = &row; side != nullptr; side = side->rejected.get()) {
      const EncodedRow example =
          model_.facts().gives_reward && rewards_ ? model_.encoder().rating(*side) : model_.encoder().example(*side);
      model_.check_length(row, example.length, 0);
      spool.add(example);
    }
  });
}

JobSummary ScoreJob::run() {
  double sum = 0;
  size_t count = 0;
  const ScoreListener tally = [&](const std::vector<float>& logprobs) {
    if (model_.facts().gives_reward) return rewards_(logprobs.front());
    for (const float logprob : logprobs) sum += logprob;
    count += logprobs.size();
    listener_(logprobs);
  };
  JobSummary done = runner_.run([&](Runtime& engine, ExampleSpool& spool, JobSummary& summary) {
    Scheduler(engine, summary)
        .run([&] { return spool.next_task<ScoreTask>(tally); }, model_.files().progress(), runner_.likely_tokens());
  });
  if (count > 0) done.perplexity = std::exp(-sum / count);
  return done;
}

std::unique_ptr<Job> Model::score(RowSource& rows, const InferenceOptions& inference, const ResourceOptions& resources,
                                  ScoreListener listener, RewardListener rewards) {
  files_->text().lend_templates(rows, inference, true);
  const auto make = [&](RowSource& own_rows, const Resources& own, ScoreListener scores, RewardListener rated) {
    auto job = std::make_unique<ScoreJob>(*files_, inference, own, Runs::kOnce);
    job->take(own_rows, std::move(scores), std::move(rated));
    return job;
  };
  return spread_scores(*files_, rows, inference, resources, std::move(listener), std::move(rewards), make);
}

}  // namespace pintpot
