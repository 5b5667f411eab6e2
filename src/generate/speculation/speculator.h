#pragma once

#include <map>
#include <optional>

#include "generate/scheduler.h"
#include "generate/speculation/odds.h"

namespace pintpot {

/// Adds guesses to the running sequences before a pass, for the pass to check. A task keeps a guess only if it is what
/// it would have chosen anyway, so all that is decided here is speed: it adds as many as are worth their time.
class Speculator {
 public:
  /// Another model with the same tokens, which drafts in place of the engine's own low-bit copy.
  struct Sibling {
    Engine& engine;
    size_t vocabulary;
    size_t context;
  };

  /// `vocabulary` is the model's.
  Speculator(Engine& engine, const Speculation& speculation, size_t vocabulary, std::optional<Sibling> sibling,
             JobSummary& summary);

  /// Before a pass in which every task only adds a token.
  void propose(std::span<Task* const> tasks);
  /// After any pass, while the tasks that it finished still have their sequences.
  void review(std::span<Task* const> tasks, double seconds);

 private:
  class Drafting;

  /// One task's guesses.
  struct Bet {
    Task* task;
    /// The tokens before them.
    size_t certain;
    size_t most;
    std::vector<int32_t> tokens;
    /// For each, the chance that it and all before it are right; and for a draft's, the record that it counts toward.
    std::vector<double> chances;
    std::vector<HitRate*> records;

    void add(int32_t token, double chance, HitRate* record);
  };

  void follow_echo(Bet& bet, const Sequence& sequence);
  void draft(std::span<Bet* const> bets);
  bool can_draft(const Bet& bet) const;
  double cost_of_draft_pass() const;
  /// In tokens: what one more guess of a draft costs, and the best that drafting is likely to gain.
  double price_of_drafting(size_t depth) const;
  double worth_of_drafting(size_t most) const;
  double price_of_row(size_t depth) const;
  void keep_worthwhile();
  void pace_self_draft(double seconds, double tokens_each);

  Engine& engine_;
  const Speculation speculation_;
  JobSummary& summary_;
  const size_t vocabulary_;
  const std::optional<Sibling> sibling_;
  JobSummary drafts_summary_;
  Scheduler drafter_;
  /// The sibling's own cache of each task.
  std::map<const Task*, Sequence> shadows_;
  std::vector<float> padded_scores_;

  Odds odds_;
  PassTimes times_;
  /// Seconds for each unit of cost_of_draft_pass().
  std::optional<double> draft_pace_;
  /// Fading sums over the rounds of guessing and checking, for each sequence.
  double recent_tokens_ = 0;
  double recent_seconds_ = 0;
  size_t rounds_ = 0;
  /// Those with rows to spare for a draft's guesses.
  size_t roomy_rounds_ = 0;

  std::vector<Bet> bets_;
  double seconds_proposing_ = 0;
  double seconds_making_ = 0;
  /// Of all sequences together.
  double tokens_per_second_ = 0;
};

}  // namespace pintpot
