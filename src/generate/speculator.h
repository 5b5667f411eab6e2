#pragma once

#include <map>
#include <optional>

#include "generate/scheduler.h"
#include "generate/speculation_statistics.h"

namespace pintpot {

/// Speculative decoding: adds draft tokens to the running sequences for the next pass to verify. A task accepts a draft
/// token only if it would have chosen that token anyway, so this class affects speed alone. It proposes as many tokens
/// as are worth their time.
class Speculator {
 public:
  /// A second model with the same vocabulary, which drafts in place of the model's own low-bit copy.
  struct DraftRunner {
    Runtime& engine;
    size_t vocabulary;
    size_t context;
  };

  /// `vocabulary` is the target model's.
  Speculator(Runtime& engine, const Speculation& speculation, size_t vocabulary, std::optional<DraftRunner> draft_model,
             JobSummary& summary);

  /// Call it before a pass in which every task only decodes.
  void propose(std::span<Task* const> tasks);
  /// Call it after every pass, while the tasks that the pass finished still have their sequences.
  void review(std::span<Task* const> tasks, double seconds);

 private:
  class DraftTask;

  /// One task's draft tokens.
  struct Proposal {
    Task* task;
    /// The length of the sequence before the draft tokens.
    size_t verified;
    size_t most;
    std::vector<int32_t> tokens;
    /// For each token, the probability that it and all before it are accepted; and the rate that it counts toward,
    /// which is null for prompt lookup.
    std::vector<double> probabilities;
    std::vector<AcceptanceRate*> rates;

    void add(int32_t token, double probability, AcceptanceRate* rate);
  };

  void propose_lookup(Proposal& proposal, const Sequence& sequence);
  void draft(std::span<Proposal* const> proposals);
  bool can_draft(const Proposal& proposal) const;
  double cost_of_draft_pass() const;
  /// Both in tokens: the cost of one more draft token, and the expected gain of drafting up to `most`.
  double price_of_drafting(size_t depth) const;
  double gain_of_drafting(size_t most) const;
  double price_of_row(size_t depth) const;
  void keep_worthwhile();
  void pace_self_draft(double seconds, double tokens_each);

  Runtime& engine_;
  const Speculation speculation_;
  JobSummary& summary_;
  const size_t vocabulary_;
  const std::optional<DraftRunner> draft_model_;
  JobSummary drafts_summary_;
  Scheduler drafter_;
  /// Each task's sequence in the draft model's KV cache.
  std::map<const Task*, Sequence> draft_sequences_;
  std::vector<float> padded_scores_;

  AcceptanceRates acceptance_;
  PassTimes times_;
  /// Seconds for each unit of cost_of_draft_pass().
  std::optional<double> draft_seconds_per_cost_;
  /// Decaying sums over the rounds of drafting and verifying, per sequence.
  double recent_tokens_ = 0;
  double recent_seconds_ = 0;
  size_t rounds_ = 0;
  size_t rounds_with_spare_rows_ = 0;

  std::vector<Proposal> proposals_;
  double seconds_proposing_ = 0;
  double seconds_building_draft_ = 0;
  /// Summed over all sequences.
  double tokens_per_second_ = 0;
};

}  // namespace pintpot
