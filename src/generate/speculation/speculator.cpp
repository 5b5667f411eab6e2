#include "generate/speculation/speculator.h"

#include <algorithm>
#include <utility>

#include "generate/speculation/lookup.h"
#include "generate/speculation/verify.h"
#include "util/stopwatch.h"

namespace pintpot {
namespace {

std::span<const int32_t> source_of(const Sequence& sequence) {
  return sequence.source ? sequence.source->tokens : std::span<const int32_t>();
}

}  // namespace

/// A draft's run ahead of one task. It too gets guesses, from echoes, since a few more rows cost it nothing.
class Speculator::Drafting final : public Task {
 public:
  /// It borrows `home`, and gives it back when it finishes.
  Drafting(Speculator& owner, Bet& bet, Sequence& home, size_t spare_rows)
      : owner_(owner), bet_(bet), home_(home), spare_rows_(spare_rows) {
    sequences.push_back(std::move(home));
    add_echo();
  }

  size_t first_output() const override { return bet_.certain - 1; }
  size_t prefix_checkpoint() const override { return bet_.task->prefix_checkpoint(); }
  void publish() override {}

  void accept(const Matrix& outputs) override {
    Sequence& sequence = sequences.front();
    choose_along(sequence, outputs, [&](std::span<float> scores, std::span<const int32_t> tokens) {
      const std::optional<Guess> guess = bet_.task->guess(padded(scores), tokens);
      if (guess)
        bet_.add(guess->token, owner_.odds_.of_draft(guess->lead).value(), &owner_.odds_.of_draft(guess->lead));
      finished = !guess || guess->ends || static_cast<size_t>(guess->token) >= scores.size() ||
                 bet_.tokens.size() == bet_.most;
      return Verdict{guess ? std::optional(guess->token) : std::nullopt, finished};
    });
    finished =
        finished || bet_.chances.back() * owner_.odds_.any_draft.value() < owner_.price_of_drafting(bet_.tokens.size());
    if (finished) {
      home_ = std::exchange(sequence, {});
    } else if (sequence.computed + 1 == sequence.tokens.size()) {
      add_echo();
    }
  }

 private:
  void add_echo() {
    std::vector<int32_t>& tokens = sequences.front().tokens;
    const Echo echo = find_echo(tokens, source_of(sequences.front()));
    if (echo.match == 0) return;
    // About what one more row adds to a drafting pass.
    constexpr double kLeastChance = 0.18;
    const size_t most = std::min({echo.sequel.size(), spare_rows_, bet_.most - bet_.tokens.size() - 1});
    std::vector<int32_t> copy;
    for (double chance = 1; copy.size() < most; copy.push_back(echo.sequel[copy.size()])) {
      chance *= owner_.odds_.of_echo(echo.match + copy.size()).value();
      if (chance < kLeastChance) break;
    }
    tokens.insert(tokens.end(), copy.begin(), copy.end());
  }

  /// Models that share a tokenizer may pad their vocabularies differently.
  std::span<float> padded(std::span<float> scores) const {
    if (scores.size() >= owner_.vocabulary_) return scores.first(owner_.vocabulary_);
    owner_.padded_scores_.assign(owner_.vocabulary_, -INFINITY);
    std::ranges::copy(scores, owner_.padded_scores_.begin());
    return owner_.padded_scores_;
  }

  Speculator& owner_;
  Bet& bet_;
  Sequence& home_;
  size_t spare_rows_;
};

void Speculator::Bet::add(int32_t token, double chance, HitRate* record) {
  chances.push_back(chance * (chances.empty() ? 1 : chances.back()));
  tokens.push_back(token);
  records.push_back(record);
}

Speculator::Speculator(Engine& engine, const Speculation& speculation, size_t vocabulary,
                       std::optional<Sibling> sibling, JobSummary& summary)
    : engine_(engine),
      speculation_(speculation),
      summary_(summary),
      vocabulary_(vocabulary),
      sibling_(sibling),
      drafter_(sibling ? sibling->engine : engine, drafts_summary_, sibling ? Weights::kExact : Weights::kDraft),
      odds_(sibling ? 0.75 : engine.plan().draft.agreement),
      times_(engine.plan().pass_cost) {
  // A model that streams has given up resident weights for its draft, and waits for the disk anyway.
  if (engine.plan().streams() || speculation.always) engine.draft().allow(HUGE_VAL);
}

void Speculator::follow_echo(Bet& bet, const Sequence& sequence) {
  const Echo echo = find_echo(sequence.tokens, source_of(sequence));
  for (size_t i = 0; i < bet.most && echo.match > 0; ++i) {
    // A sequel that runs into the present is a loop, and goes round again.
    const bool loops = echo.sequel.data() + echo.sequel.size() == sequence.tokens.data() + sequence.tokens.size();
    if (i == echo.sequel.size() && !loops) break;
    bet.add(echo.sequel[i % echo.sequel.size()], odds_.of_echo(echo.match + i).value(), nullptr);
  }
}

double Speculator::price_of_row(size_t depth) const {
  // Over a stretch, so that a step in the times does not stop a chain that would gain beyond it.
  constexpr size_t kStretch = 4;
  const size_t count = bets_.size();
  const double more = times_.of((depth + 1 + kStretch) * count) - times_.of((depth + 1) * count);
  return tokens_per_second_ * std::max(more, 0.0) / (kStretch * count);
}

double Speculator::cost_of_draft_pass() const {
  return sibling_ ? sibling_->engine.plan().pass_cost.of(bets_.size()) : engine_.draft().pass_bytes();
}

double Speculator::price_of_drafting(size_t depth) const {
  return tokens_per_second_ * cost_of_draft_pass() * draft_pace_.value_or(times_.seconds_for(1)) / bets_.size() +
         price_of_row(depth);
}

double Speculator::worth_of_drafting(size_t most) const {
  double worth = 0;
  for (size_t depth = 0; depth < most; ++depth) {
    worth += std::max(0.0, std::pow(odds_.any_draft.value(), depth + 1) - price_of_drafting(depth));
  }
  return worth;
}

bool Speculator::can_draft(const Bet& bet) const {
  if (!sibling_) return engine_.plan().streams() ? engine_.draft().is_whole() : engine_.draft().is_begun();
  const Sequence& sequence = bet.task->sequences.front();
  const auto is_unknown = [&](int32_t token) { return static_cast<size_t>(token) >= sibling_->vocabulary; };
  return std::max(bet.certain + bet.most, source_of(sequence).size()) <= sibling_->context &&
         std::ranges::none_of(sequence.tokens, is_unknown) && std::ranges::none_of(source_of(sequence), is_unknown);
}

void Speculator::draft(std::span<Bet* const> bets) {
  constexpr size_t kFreeRows = 4;
  const size_t spare_rows =
      std::min(kFreeRows - std::min(kFreeRows, bets.size()), drafter_.plan().draft_tokens) / bets.size();
  size_t next = 0;
  bool catches_up = false;
  const auto next_task = [&]() -> std::unique_ptr<Task> {
    if (next == bets.size()) return nullptr;
    Bet& bet = *bets[next++];
    Sequence* home = &bet.task->sequences.front();
    if (sibling_) {
      const auto source = source_of(*home);
      const auto [entry, is_new] = shadows_.try_emplace(bet.task);
      Sequence& shadow = entry->second;
      if (is_new) shadow = Sequence::start({}, {source.begin(), source.end()});
      const size_t common = std::ranges::mismatch(shadow.tokens, home->tokens).in1 - shadow.tokens.begin();
      shadow.forget_from(std::min(common, bet.certain - 1));
      shadow.tokens = home->tokens;
      shadow.committed = bet.certain - 1;
      catches_up = catches_up || shadow.computed + kFreeRows < bet.certain;
      home = &shadow;
    }
    return std::make_unique<Drafting>(*this, bet, *home, spare_rows);
  };
  for (Stopwatch step; drafter_.step(next_task); step = {}) {
    const double usual = draft_pace_.value_or(times_.seconds_for(1));
    if (!catches_up) draft_pace_ = 0.8 * usual + 0.2 * std::min(step.seconds() / cost_of_draft_pass(), 2 * usual);
  }
  // The exact pass writes its own keys and values over the draft's.
  for (Bet* bet : bets) {
    Sequence& sequence = bet->task->sequences.front();
    sequence.tokens.resize(bet->certain);
    sequence.forget_from(bet->certain - 1);
  }
}

/// Takes the likeliest guesses of all tasks, as many as gain the most over what their rows cost.
void Speculator::keep_worthwhile() {
  std::vector<std::pair<double, Bet*>> ranked;
  for (Bet& bet : bets_) {
    for (const double chance : bet.chances) ranked.emplace_back(chance, &bet);
  }
  std::ranges::sort(ranked, std::greater());
  const size_t room = std::min(ranked.size(), engine_.plan().rows.outputs - bets_.size());
  size_t kept = 0;
  double expected = 0;
  double best = -tokens_per_second_ * times_.of(bets_.size());
  for (size_t count = 1; count <= room; ++count) {
    expected += ranked[count - 1].first;
    const double gain = expected - tokens_per_second_ * times_.of(bets_.size() + count);
    if (gain > best) std::tie(best, kept) = std::pair(gain, count);
  }
  for (const auto& [_, bet] : std::span(ranked).subspan(kept)) bet->tokens.pop_back();
}

void Speculator::propose(std::span<Task* const> tasks) {
  const Stopwatch stopwatch;
  const size_t spare_rows = engine_.plan().rows.outputs - tasks.size();
  tokens_per_second_ = tasks.size() * (rounds_ > 0 ? recent_tokens_ / recent_seconds_ : 1 / times_.of(tasks.size()));
  if (speculation_.always) tokens_per_second_ = 0;
  for (Task* task : tasks) {
    Sequence& sequence = task->sequences.front();
    sequence.committed = sequence.computed;
    bets_.push_back(
        {task, sequence.tokens.size(), std::min({task->room_for_draft_tokens(), spare_rows, speculation_.most})});
  }
  std::vector<Bet*> drafted;
  for (Bet& bet : bets_) {
    follow_echo(bet, bet.task->sequences.front());
    const size_t share = std::min(bet.most, spare_rows / tasks.size());
    if (share == 0 || !can_draft(bet)) continue;
    double worth_of_echo = 0;
    for (size_t i = 0; i < bet.chances.size(); ++i) worth_of_echo += std::max(0.0, bet.chances[i] - price_of_row(i));
    if (!speculation_.always && worth_of_drafting(share) <= worth_of_echo) continue;
    bet = {bet.task, bet.certain, share};
    drafted.push_back(&bet);
  }
  if (!drafted.empty()) draft(drafted);
  keep_worthwhile();
  for (const Bet& bet : bets_) std::ranges::copy(bet.tokens, std::back_inserter(bet.task->sequences.front().tokens));
  seconds_proposing_ = stopwatch.seconds();
}

/// A resident model makes its draft only once an answer has shown itself to be more than a few words, and then
/// spends on it only what a short answer can afford, and what guessing has saved so far. A batch whose
/// rows already fill a pass would not use it.
void Speculator::pace_self_draft(double seconds, double tokens_each) {
  constexpr size_t kPatience = 6;
  constexpr double kAffordableSeconds = 0.85;
  const PassCost& cost = engine_.plan().pass_cost;
  if (bets_.size() > 1 && cost.of(3 * bets_.size()) > 1.5 * cost.of(bets_.size())) return;
  if (++roomy_rounds_ == kPatience) engine_.draft().allow(kAffordableSeconds);
  if (roomy_rounds_ >= kPatience) engine_.draft().allow(tokens_each * times_.of(bets_.size()) - seconds * 0.96);
}

void Speculator::review(std::span<Task* const> tasks, double seconds) {
  size_t draft_tokens = 0;
  size_t gained = 0;
  bool has_drafted = false;
  for (const Bet& bet : bets_) {
    const Sequence& sequence = bet.task->sequences.front();
    draft_tokens += bet.tokens.size();
    for (size_t i = 0; bet.certain + i < sequence.tokens.size(); ++i, ++gained) {
      const int32_t token = sequence.tokens[bet.certain + i];
      // Echoes are judged whether or not they were used, so that they are taken up again when they start to pay.
      const Echo echo = find_echo(std::span(sequence.tokens).first(bet.certain + i), source_of(sequence));
      if (echo.match > 0) odds_.of_echo(echo.match).record(echo.sequel.front() == token);
      if (i >= bet.tokens.size() || bet.records[i] == nullptr) continue;
      has_drafted = true;
      bet.records[i]->record(bet.tokens[i] == token);
      odds_.any_draft.record(bet.tokens[i] == token);
    }
  }
  seconds -= engine_.draft().seconds_spent() - std::exchange(seconds_making_, engine_.draft().seconds_spent());
  if (!bets_.empty()) {
    constexpr double kMemory = 0.85;
    times_.record(bets_.size() + draft_tokens, seconds - seconds_proposing_);
    recent_tokens_ = kMemory * recent_tokens_ + 1.0 * gained / bets_.size();
    recent_seconds_ = kMemory * recent_seconds_ + seconds;
    ++rounds_;
    pace_self_draft(seconds, 1.0 * gained / bets_.size());
  }
  summary_.draft_tokens += draft_tokens;
  summary_.accepted_draft_tokens += gained - bets_.size();
  // A verdict against drafting may have come from a bad moment, and only drafting again can correct it.
  if (draft_pace_ && !has_drafted)
    *draft_pace_ = 0.95 * *draft_pace_ + 0.05 * std::min(*draft_pace_, times_.seconds_for(1));
  bets_.clear();
  for (Task* task : tasks) {
    for (Sequence& sequence : task->sequences) sequence.committed = SIZE_MAX;
    const auto shadow = task->finished ? shadows_.find(task) : shadows_.end();
    if (shadow != shadows_.end()) drafter_.remember(std::move(shadows_.extract(shadow).mapped()));
  }
}

}  // namespace pintpot
