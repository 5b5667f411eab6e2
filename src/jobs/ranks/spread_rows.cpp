#include "jobs/ranks/spread_rows.h"

#include <cmath>

#include "data/rows.h"
#include "jobs/option_values.h"
#include "jobs/ranks/ranked_job.h"
#include "jobs/ranks/result_exchange.h"
#include "jobs/ranks/row_messages.h"
#include "runtime/distributed/transfers.h"
#include "setup/ranks/agreement.h"
#include "setup/ranks/load_balancer.h"
#include "setup/token_spool.h"

namespace pintpot {
namespace {

/// The rows that fall to this rank. It keeps a record of whose each row is.
class AssignedRows final : public RowSource {
 public:
  struct Assignment {
    size_t rank;
    /// Two for a pair.
    size_t sides;
  };

  AssignedRows(RowSource* rows, const Resources& resources)
      : rows_(rows), ranks_(*resources.ranks), balancer_(ranks_.size()), assignments_(resources) {}

  std::optional<Row> next() override {
    while (std::optional<Row> row = rows_->next()) {
      const Assignment assignment = assign(*row);
      assignments_.write(std::span(&assignment, 1));
      ++count_;
      if (assignment.rank == ranks_.rank()) return row;
    }
    return std::nullopt;
  }
  void limit_records(uint64_t bytes) override { rows_->limit_records(bytes); }
  void close() override { rows_->close(); }
  ReaderMemory memory() const override {
    // Another rank's row is held here too, though no job sees it.
    const ReaderMemory reader = rows_->memory();
    return {reader.working_bytes + row_reading_bytes(largest_record_), reader.retained_bytes};
  }

  /// Once all are read. It is a barrier.
  void end() { require_same(ranks_, {{"the data's number of rows", count_}, {"the data's hash", hexadecimal(hash_)}}); }

  std::optional<Assignment> next_assignment() {
    return assignments_.is_exhausted() ? std::nullopt
                                       : std::optional(assignments_.read<std::vector<Assignment>>().front());
  }

 private:
  /// By the row's tokens, which for text are taken from its length, so that a rank tokenizes only its own rows.
  Assignment assign(const Row& row) {
    constexpr size_t kBytesInAToken = sizeof(int32_t);
    size_t sides = 0, bytes = 0;
    for (const Row* side = &row; side != nullptr; side = side->rejected.get(), ++sides) {
      const std::string contents = with_contents(*side, [](const auto&... parts) { return packed(parts...); });
      hash_ = hash_of_bytes(contents, hash_);
      bytes += contents.size();
    }
    largest_record_ = std::max(largest_record_, row.source_bytes);
    return {balancer_.rank_for(ceil_div(bytes, kBytesInAToken)), sides};
  }

  RowSource* const rows_;
  Ranks& ranks_;
  LoadBalancer balancer_;
  TokenSpool assignments_;
  uint64_t count_ = 0;
  uint64_t hash_ = 0;
  uint64_t largest_record_ = 0;
};

/// Receives the results of all ranks, as bytes and in the order of the rows.
class ResultReceiver {
 public:
  virtual ~ResultReceiver() = default;

  /// How many results a row with this many sides has.
  virtual size_t results_for(size_t sides) const = 0;
  virtual void receive(std::string_view result) = 0;
  /// Replaces what this rank has worked out from its own rows.
  virtual void complete(JobSummary& /*summary*/) const {}
};

/// One rank's part of a job: the job of one process, made with rows() and resources(), whose results go to
/// add_result().
class SpreadJob final : public Job {
 public:
  SpreadJob(RowSource* rows, const Resources& resources) : resources_(resources), rows_(rows, resources_) {
    // The scores of a row of 32,768 tokens. Longer ones come out of what the job counts for their tokens.
    constexpr uint64_t kLongResultBytes = 128 * kKiB;
    resources_.reserved.reserve_shared(
        "results of the other processes",
        TokenSpool::kBytes + ResultExchange::memory_bytes(ranks_.size(), kLongResultBytes));
  }

  RowSource& rows() { return rows_; }
  const Resources& resources() const { return resources_; }

  /// `own` has read the rows.
  void adopt(std::unique_ptr<Job> own, std::unique_ptr<ResultReceiver> receiver) {
    own_ = std::move(own);
    receiver_ = std::move(receiver);
    rows_.end();
  }

  JobPlan plan() const override { return own_->plan(); }

  JobSummary run() override {
    JobSummary summary;
    ranks_.barrier();
    ResultExchange exchange(ranks_);
    exchange_ = &exchange;
    ranks_.together([&] {
      try {
        summary = own_->run();
        exchange.end();
        poll_until([&] { return !pass_on_results(); });
      } catch (const OtherRankFailed&) {
        exchange.give_up();
        ranks_.barrier();  // Throws that rank's error.
        throw Error("rank {} gave too few results", source_);
      } catch (...) {
        exchange.give_up();
        throw;
      }
    });
    receiver_->complete(summary);
    return summary;
  }

  void add_result(std::string_view result) {
    exchange_->add(result);
    poll_until([&] { return !pass_on_results() || !exchange_->is_backed_up(); });
  }

  /// Passes on those that are due and here. False once all have been.
  bool pass_on_results() {
    while (true) {
      if (due_ == 0) {
        const std::optional<AssignedRows::Assignment> assignment = rows_.next_assignment();
        if (!assignment) return false;
        source_ = assignment->rank;
        due_ = receiver_->results_for(assignment->sides);
      }
      if (exchange_->is_exhausted(source_)) throw OtherRankFailed();
      const std::optional<std::string> result = exchange_->take(source_);
      if (!result) return true;
      --due_;
      receiver_->receive(*result);
    }
  }

 private:
  struct OtherRankFailed {};

  Resources resources_;
  Ranks& ranks_ = *resources_.ranks;
  AssignedRows rows_;
  std::unique_ptr<ResultReceiver> receiver_;
  std::unique_ptr<Job> own_;
  ResultExchange* exchange_ = nullptr;
  /// The rank of the row whose turn it is, and how many of the row's results are still to come.
  size_t source_ = 0;
  size_t due_ = 0;
};

/// Listens to this rank's answers, and tells `listener` those of all ranks.
class SpreadAnswers final : public ResultReceiver, public GenerationListener {
 public:
  SpreadAnswers(SpreadJob& job, GenerationListener& listener) : job_(job), listener_(listener) {}

  size_t answers_per_row = 1;

 private:
  void on_text(std::string_view /*piece*/) override { job_.pass_on_results(); }
  void on_answer(const Generation& answer) override {
    job_.add_result(packed(answer.token_ids, answer.text, answer.finish_reason));
  }

  size_t results_for(size_t /*sides*/) const override { return answers_per_row; }

  void receive(std::string_view result) override {
    Generation answer;
    unpack(result, answer.token_ids, answer.text, answer.finish_reason);
    if (answer.text && !answer.text->empty()) listener_.on_text(*answer.text);
    listener_.on_answer(answer);
  }

  SpreadJob& job_;
  GenerationListener& listener_;
};

/// A row's log-probabilities or its reward, and perhaps its divergence.
class SpreadScores final : public ResultReceiver {
 public:
  SpreadScores(ComparisonListener listener, RewardListener rewards)
      : listener_(std::move(listener)), rewards_(std::move(rewards)) {}

  static std::string pack(const std::vector<float>& logprobs, std::optional<Divergence> divergence,
                          std::optional<float> reward) {
    return packed(logprobs, divergence, reward);
  }

 private:
  size_t results_for(size_t sides) const override { return sides; }

  void receive(std::string_view result) override {
    std::vector<float> logprobs;
    std::optional<Divergence> divergence;
    std::optional<float> reward;
    unpack(result, logprobs, divergence, reward);
    if (reward) return rewards_(*reward);
    for (const float logprob : logprobs) logprob_ += logprob;
    tokens_ += logprobs.size();
    if (divergence) {
      const Divergence before = divergence_.value_or(Divergence());
      divergence_ = {before.kl + divergence->kl * logprobs.size(),
                     before.top1_agreement + std::round(divergence->top1_agreement * logprobs.size())};
    }
    listener_(logprobs, divergence);
  }

  void complete(JobSummary& summary) const override {
    if (tokens_ > 0) summary.perplexity = std::exp(-logprob_ / tokens_);
    if (divergence_) summary.divergence = {divergence_->kl / tokens_, divergence_->top1_agreement / tokens_};
  }

  const ComparisonListener listener_;
  const RewardListener rewards_;
  /// Sums over all rows' tokens.
  size_t tokens_ = 0;
  double logprob_ = 0;
  std::optional<Divergence> divergence_;
};

}  // namespace

std::unique_ptr<Job> spread_answers(ModelFiles& files, RowSource* rows, const GenerationOptions& generation,
                                    const InferenceOptions& inference, const ResourceOptions& resources,
                                    GenerationListener& listener, AnsweringMaker make) {
  const auto make_part = [&](const Resources& own) -> std::unique_ptr<Job> {
    if (own.ranks->size() == 1) return make(rows, own, listener).job;
    auto job = std::make_unique<SpreadJob>(rows, own);
    auto answers = std::make_unique<SpreadAnswers>(*job, listener);
    AnsweringJob part = make(rows != nullptr ? &job->rows() : nullptr, job->resources(), *answers);
    answers->answers_per_row = part.answers_per_row;
    require_same(*own.ranks, {{"the answers for each row", part.answers_per_row}});
    job->adopt(std::move(part.job), std::move(answers));
    return job;
  };
  return job_over_ranks("run", files, resources, values_by_flag(generation, inference), make_part);
}

std::unique_ptr<Job> spread_scores(ModelFiles& files, RowSource& rows, const InferenceOptions& inference,
                                   const ResourceOptions& resources, ScoreListener listener, RewardListener rewards,
                                   ScoringMaker make) {
  const auto make_part = [&](const Resources& own) -> std::unique_ptr<Job> {
    if (own.ranks->size() == 1) return make(rows, own, std::move(listener), std::move(rewards));
    auto job = std::make_unique<SpreadJob>(&rows, own);
    const auto add_scores = [&part = *job](const std::vector<float>& logprobs) {
      part.add_result(SpreadScores::pack(logprobs, {}, {}));
    };
    const RewardListener add_reward = [&part = *job](float reward) {
      part.add_result(SpreadScores::pack({}, {}, reward));
    };
    const auto tell_scores = [listener](const std::vector<float>& logprobs, auto) { listener(logprobs); };
    job->adopt(make(job->rows(), job->resources(), add_scores, rewards ? add_reward : nullptr),
               std::make_unique<SpreadScores>(tell_scores, rewards));
    return job;
  };
  return job_over_ranks("score", files, resources, values_by_flag(inference), make_part);
}

std::unique_ptr<Job> spread_comparisons(ModelFiles& files, ModelFiles& other, RowSource& rows,
                                        const InferenceOptions& inference, const ResourceOptions& resources,
                                        ComparisonListener listener, ComparingMaker make) {
  const auto make_part = [&](const Resources& own) -> std::unique_ptr<Job> {
    if (own.ranks->size() == 1) return make(rows, own, std::move(listener));
    naming("--against", [&] { require_same_model(*own.ranks, other); });
    auto job = std::make_unique<SpreadJob>(&rows, own);
    const auto add = [&part = *job](const std::vector<float>& logprobs, auto divergence) {
      part.add_result(SpreadScores::pack(logprobs, divergence, {}));
    };
    job->adopt(make(job->rows(), job->resources(), add), std::make_unique<SpreadScores>(listener, nullptr));
    return job;
  };
  return job_over_ranks("score --against", files, resources, values_by_flag(inference), make_part);
}

}  // namespace pintpot
