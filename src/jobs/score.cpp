#include <bit>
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

/// The sizes that a plan goes by, each with the value beyond which it makes no other plan.
constexpr std::pair<size_t Workload::*, size_t> kPlannedSizes[] = {{&Workload::longest_sequence, SIZE_MAX},
                                                                   {&Workload::longest_source, SIZE_MAX},
                                                                   {&Workload::tasks, 128},
                                                                   {&Workload::prompt_tokens, 2048},
                                                                   {&Workload::source_tokens, 2048}};

bool has_room_for(const Workload& room, const Workload& work) {
  return std::ranges::all_of(
      kPlannedSizes, [&](const auto& size) { return room.*size.first >= std::min(work.*size.first, size.second); });
}

}  // namespace

ScoreJob::ScoreJob(ModelFiles& files, const InferenceOptions& inference, const Resources& resources, Runs runs)
    : model_(files, inference, resources,
             has_reward_head(files) ? PlannedModel::Output::kEveryLogit : PlannedModel::Output::kLogProbabilities),
      runs_(runs) {}

void ScoreJob::take(RowSource& rows, ScoreListener listener, RewardListener rewards) {
  if (spool_) model_.stopwatch = {};
  summary_ = {};
  listener_ = std::move(listener);
  rewards_ = std::move(rewards);
  spool_.emplace(model_.resources());
  WatchedRows watched(rows, [&](const Row& row) { make_room_to_encode(row); });
  const RowSizes largest = model_.encoder().read_all(watched, model_.resources(), [&](const Row& row) {
    for (const Row* side = &row; side != nullptr; side = side->rejected.get()) {
      const EncodedRow example =
          model_.facts().gives_reward && rewards_ ? model_.encoder().rating(*side) : model_.encoder().example(*side);
      model_.check_length(row, example.length, 0);
      spool_->add(example);
    }
  });
  rows_ = model_.with_unread(spool_->finish(summary_), largest);
  if (!largest.has_unread() && model_.is_started() && has_room_for(room_, rows_)) return;

  model_.stop();
  keeps_engine_ = runs_ == Runs::kAgain && !largest.has_unread() && fit_with_room_to_spare();
  if (!keeps_engine_) fit(rows_, largest, Phase::kSetup);
}

void ScoreJob::fit(const Workload& work, const RowSizes& largest, Phase encoding) {
  Ledger reserved;
  model_.encoder().reserve(reserved, largest, encoding);
  reserved.reserve("token spool", TokenSpool::kBytes);
  model_.fit(work, reserved);
}

/// Ends the engine if its plan did not count on all that the row will take.
void ScoreJob::make_room_to_encode(const Row& row) {
  const auto raise = [&]<class T>(T& limit, std::type_identity_t<T> needed) {
    if (needed > std::exchange(limit, std::max(limit, needed))) model_.stop();
  };
  raise(row_bytes_, std::bit_ceil(row.source_bytes));
  raise(counts_tokenizer_, !row.input_ids);
  raise(counts_template_, row.messages || row.prompt);
}

bool ScoreJob::fit_with_room_to_spare() {
  constexpr size_t kLeastTokens = 256;
  for (const auto& [size, _] : kPlannedSizes) {
    if (rows_.*size == 0) continue;
    room_.*size = std::max({room_.*size, std::bit_ceil(rows_.*size), size == &Workload::tasks ? 1 : kLeastTokens});
  }
  room_.longest_sequence = std::min(room_.longest_sequence, model_.context());
  room_.longest_source = std::min(room_.longest_source, model_.context());
  room_.longest_prompt = rows_.longest_prompt;
  try {
    fit(room_, {row_bytes_, row_bytes_}, Phase::kAlways);
    return true;
  } catch (const BudgetError&) {
    room_ = {};
    row_bytes_ = kShortRowBytes;
    return false;
  }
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
  const auto score_all = [&](Runtime& engine) {
    Scheduler(engine, summary_)
        .run([&] { return spool_->next_task<ScoreTask>(tally); }, model_.files().progress(), rows_.likely_tokens());
  };
  model_.run(summary_, score_all, PlannedModel::Afterwards{keeps_engine_});
  if (count > 0) summary_.perplexity = std::exp(-sum / count);
  return summary_;
}

std::unique_ptr<Job> Model::score(RowSource& rows, const InferenceOptions& inference, const ResourceOptions& resources,
                                  ScoreListener listener, RewardListener rewards) {
  files_->text().lend_templates(rows, inference, true);
  const auto make = [&](RowSource& own_rows, const Resources& own, ScoreListener scores, RewardListener rated) {
    auto job = std::make_unique<ScoreJob>(*files_, inference, own, ScoreJob::Runs::kOnce);
    job->take(own_rows, std::move(scores), std::move(rated));
    return job;
  };
  return spread_scores(*files_, rows, inference, resources, std::move(listener), std::move(rewards), make);
}

}  // namespace pintpot
