#include "generate/speculator.h"

#include <algorithm>
#include <utility>

#include "util/stopwatch.h"

namespace pintpot {
namespace {

/// What followed an earlier occurrence of a sequence's last tokens. This is prompt lookup decoding.
struct Lookup {
  /// How many of the last tokens occurred earlier; 0 if none did.
  size_t match = 0;
  std::span<const int32_t> continuation;
};

/// Finds the latest of the longest matches, in `tokens` themselves or else in an encoder's `source`.
Lookup look_up(std::span<const int32_t> tokens, std::span<const int32_t> source) {
  constexpr size_t kLongestMatch = 16;
  const auto ending = tokens.last(std::min(tokens.size(), kLongestMatch));
  Lookup best;
  for (const std::span<const int32_t> text : {tokens, source}) {
    for (size_t end = text.size(); end-- > 1 && best.match < ending.size();) {
      if (text[end - 1] != ending.back()) continue;
      const auto before = text.first(end);
      const size_t match =
          std::mismatch(ending.rbegin(), ending.rend(), before.rbegin(), before.rend()).first - ending.rbegin();
      if (match > best.match) best = {match, text.subspan(end)};
    }
  }
  return best;
}

std::span<const int32_t> source_of(const Sequence& sequence) {
  return sequence.source ? sequence.source->tokens : std::span<const int32_t>();
}

}  // namespace

/// Drafts tokens for one task. It uses prompt lookup too, since a few more rows in a draft pass cost next to nothing.
class Speculator::DraftTask final : public Task {
 public:
  /// Takes the sequence `borrowed`, and gives it back when it finishes.
  DraftTask(Speculator& owner, Proposal& proposal, Sequence& borrowed, size_t spare_rows)
      : owner_(owner), proposal_(proposal), borrowed_(borrowed), spare_rows_(spare_rows) {
    sequences.push_back(std::move(borrowed));
    add_lookup();
  }

  size_t first_output() const override { return proposal_.verified - 1; }
  size_t prefix_checkpoint() const override { return proposal_.task->prefix_checkpoint(); }
  void publish() override {}

  void accept(const Matrix& outputs) override {
    Sequence& sequence = sequences.front();
    verify_draft(sequence, outputs, [&](std::span<float> scores, std::span<const int32_t> tokens) {
      const std::optional<DraftToken> drafted = proposal_.task->choose_draft_token(padded(scores), tokens);
      if (drafted)
        proposal_.add(drafted->token, owner_.acceptance_.of_draft(drafted->margin).value(),
                      &owner_.acceptance_.of_draft(drafted->margin));
      finished = !drafted || drafted->ends || static_cast<size_t>(drafted->token) >= scores.size() ||
                 proposal_.tokens.size() == proposal_.most;
      return Chosen{drafted ? std::optional(drafted->token) : std::nullopt, finished};
    });
    finished = finished || proposal_.probabilities.back() * owner_.acceptance_.any_draft.value() <
                               owner_.price_of_drafting(proposal_.tokens.size());
    if (finished) {
      borrowed_ = std::exchange(sequence, {});
    } else if (sequence.computed + 1 == sequence.tokens.size()) {
      add_lookup();
    }
  }

 private:
  void add_lookup() {
    std::vector<int32_t>& tokens = sequences.front().tokens;
    const Lookup lookup = look_up(tokens, source_of(sequences.front()));
    if (lookup.match == 0) return;
    // One more row adds about this fraction to the time of a draft pass.
    constexpr double kLeastProbability = 0.18;
    const size_t most =
        std::min({lookup.continuation.size(), spare_rows_, proposal_.most - proposal_.tokens.size() - 1});
    std::vector<int32_t> copy;
    for (double probability = 1; copy.size() < most; copy.push_back(lookup.continuation[copy.size()])) {
      probability *= owner_.acceptance_.of_lookup(lookup.match + copy.size()).value();
      if (probability < kLeastProbability) break;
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
  Proposal& proposal_;
  Sequence& borrowed_;
  size_t spare_rows_;
};

void Speculator::Proposal::add(int32_t token, double probability, AcceptanceRate* rate) {
  probabilities.push_back(probability * (probabilities.empty() ? 1 : probabilities.back()));
  tokens.push_back(token);
  rates.push_back(rate);
}

Speculator::Speculator(Runtime& engine, const Speculation& speculation, size_t vocabulary,
                       std::optional<DraftRunner> draft_model, JobSummary& summary)
    : engine_(engine),
      speculation_(speculation),
      summary_(summary),
      vocabulary_(vocabulary),
      draft_model_(draft_model),
      drafter_(draft_model ? draft_model->engine : engine, drafts_summary_,
               draft_model ? Weights::kExact : Weights::kDraft),
      acceptance_(draft_model ? 0.75 : engine.plan().draft.agreement),
      times_(engine.plan().pass_cost) {
  // A model that streams has given up resident weights for its draft, and waits for the disk anyway.
  if (engine.streams() || speculation.always) engine.draft().allow(HUGE_VAL);
}

void Speculator::propose_lookup(Proposal& proposal, const Sequence& sequence) {
  const Lookup lookup = look_up(sequence.tokens, source_of(sequence));
  for (size_t i = 0; i < proposal.most && lookup.match > 0; ++i) {
    // A continuation that reaches the end of the sequence is a loop, so it repeats.
    const bool loops =
        lookup.continuation.data() + lookup.continuation.size() == sequence.tokens.data() + sequence.tokens.size();
    if (i == lookup.continuation.size() && !loops) break;
    proposal.add(lookup.continuation[i % lookup.continuation.size()], acceptance_.of_lookup(lookup.match + i).value(),
                 nullptr);
  }
}

double Speculator::price_of_row(size_t depth) const {
  // Averaged over several rows, so that one jump in the pass time does not end a draft that would pay off beyond it.
  constexpr size_t kStretch = 4;
  const size_t count = proposals_.size();
  const double more = times_.of((depth + 1 + kStretch) * count) - times_.of((depth + 1) * count);
  return tokens_per_second_ * std::max(more, 0.0) / (kStretch * count);
}

double Speculator::cost_of_draft_pass() const {
  return draft_model_ ? draft_model_->engine.plan().pass_cost.of(proposals_.size()) : engine_.draft().pass_bytes();
}

double Speculator::price_of_drafting(size_t depth) const {
  return tokens_per_second_ * cost_of_draft_pass() * draft_seconds_per_cost_.value_or(times_.seconds_for(1)) /
             proposals_.size() +
         price_of_row(depth);
}

double Speculator::gain_of_drafting(size_t most) const {
  double gain = 0;
  for (size_t depth = 0; depth < most; ++depth) {
    gain += std::max(0.0, std::pow(acceptance_.any_draft.value(), depth + 1) - price_of_drafting(depth));
  }
  return gain;
}

bool Speculator::can_draft(const Proposal& proposal) const {
  if (!draft_model_) return engine_.streams() ? engine_.draft().is_whole() : engine_.draft().is_begun();
  const Sequence& sequence = proposal.task->sequences.front();
  const auto is_unknown = [&](int32_t token) { return static_cast<size_t>(token) >= draft_model_->vocabulary; };
  return std::max(proposal.verified + proposal.most, source_of(sequence).size()) <= draft_model_->context &&
         std::ranges::none_of(sequence.tokens, is_unknown) && std::ranges::none_of(source_of(sequence), is_unknown);
}

void Speculator::draft(std::span<Proposal* const> proposals) {
  constexpr size_t kFreeRows = 4;
  const size_t spare_rows =
      std::min(kFreeRows - std::min(kFreeRows, proposals.size()), drafter_.plan().draft_tokens) / proposals.size();
  size_t next = 0;
  bool catches_up = false;
  const auto next_task = [&]() -> std::unique_ptr<Task> {
    if (next == proposals.size()) return nullptr;
    Proposal& proposal = *proposals[next++];
    Sequence* borrowed = &proposal.task->sequences.front();
    if (draft_model_) {
      const auto source = source_of(*borrowed);
      const auto [entry, is_new] = draft_sequences_.try_emplace(proposal.task);
      Sequence& mirror = entry->second;
      if (is_new) mirror = Sequence::start({}, {source.begin(), source.end()});
      const size_t common = std::ranges::mismatch(mirror.tokens, borrowed->tokens).in1 - mirror.tokens.begin();
      mirror.forget_from(std::min(common, proposal.verified - 1));
      mirror.tokens = borrowed->tokens;
      mirror.committed = proposal.verified - 1;
      catches_up = catches_up || mirror.computed + kFreeRows < proposal.verified;
      borrowed = &mirror;
    }
    return std::make_unique<DraftTask>(*this, proposal, *borrowed, spare_rows);
  };
  for (Stopwatch step; drafter_.step(next_task); step = {}) {
    const double usual = draft_seconds_per_cost_.value_or(times_.seconds_for(1));
    if (!catches_up)
      draft_seconds_per_cost_ = 0.8 * usual + 0.2 * std::min(step.seconds() / cost_of_draft_pass(), 2 * usual);
  }
  // The exact pass writes its own keys and values over the draft's.
  for (Proposal* proposal : proposals) {
    Sequence& sequence = proposal->task->sequences.front();
    sequence.tokens.resize(proposal->verified);
    sequence.forget_from(proposal->verified - 1);
  }
}

/// Keeps the likeliest draft tokens of all tasks, up to the count at which their expected gain most exceeds their cost.
void Speculator::keep_worthwhile() {
  std::vector<std::pair<double, Proposal*>> ranked;
  for (Proposal& proposal : proposals_) {
    for (const double probability : proposal.probabilities) ranked.emplace_back(probability, &proposal);
  }
  std::ranges::sort(ranked, std::greater());
  const size_t room = std::min(ranked.size(), engine_.plan().rows.outputs - proposals_.size());
  size_t kept = 0;
  double expected = 0;
  double best = -tokens_per_second_ * times_.of(proposals_.size());
  for (size_t count = 1; count <= room; ++count) {
    expected += ranked[count - 1].first;
    const double gain = expected - tokens_per_second_ * times_.of(proposals_.size() + count);
    if (gain > best) std::tie(best, kept) = std::pair(gain, count);
  }
  for (const auto& [_, proposal] : std::span(ranked).subspan(kept)) proposal->tokens.pop_back();
}

void Speculator::propose(std::span<Task* const> tasks) {
  const Stopwatch stopwatch;
  const size_t spare_rows = engine_.plan().rows.outputs - tasks.size();
  tokens_per_second_ = tasks.size() * (rounds_ > 0 ? recent_tokens_ / recent_seconds_ : 1 / times_.of(tasks.size()));
  if (speculation_.always) tokens_per_second_ = 0;
  for (Task* task : tasks) {
    Sequence& sequence = task->sequences.front();
    sequence.committed = sequence.computed;
    proposals_.push_back(
        {task, sequence.tokens.size(), std::min({task->room_for_draft_tokens(), spare_rows, speculation_.most})});
  }
  std::vector<Proposal*> drafted;
  for (Proposal& proposal : proposals_) {
    propose_lookup(proposal, proposal.task->sequences.front());
    const size_t share = std::min(proposal.most, spare_rows / tasks.size());
    if (share == 0 || !can_draft(proposal)) continue;
    double lookup_gain = 0;
    for (size_t i = 0; i < proposal.probabilities.size(); ++i)
      lookup_gain += std::max(0.0, proposal.probabilities[i] - price_of_row(i));
    if (!speculation_.always && gain_of_drafting(share) <= lookup_gain) continue;
    proposal = {proposal.task, proposal.verified, share};
    drafted.push_back(&proposal);
  }
  if (!drafted.empty()) draft(drafted);
  keep_worthwhile();
  for (const Proposal& proposal : proposals_)
    std::ranges::copy(proposal.tokens, std::back_inserter(proposal.task->sequences.front().tokens));
  seconds_proposing_ = stopwatch.seconds();
}

/// Limits the time that a resident model spends building its low-bit draft. It starts only after a few rounds, and
/// spends what a short answer can afford plus what speculation has saved so far. A batch that fills a pass needs no
/// draft.
void Speculator::pace_self_draft(double seconds, double tokens_each) {
  constexpr size_t kWarmupRounds = 6;
  constexpr double kAffordableSeconds = 0.85;
  const PassCost& cost = engine_.plan().pass_cost;
  if (proposals_.size() > 1 && cost.of(3 * proposals_.size()) > 1.5 * cost.of(proposals_.size())) return;
  if (++rounds_with_spare_rows_ == kWarmupRounds) engine_.draft().allow(kAffordableSeconds);
  if (rounds_with_spare_rows_ >= kWarmupRounds)
    engine_.draft().allow(tokens_each * times_.of(proposals_.size()) - seconds * 0.96);
}

void Speculator::review(std::span<Task* const> tasks, double seconds) {
  size_t draft_tokens = 0;
  size_t gained = 0;
  bool has_drafted = false;
  for (const Proposal& proposal : proposals_) {
    const Sequence& sequence = proposal.task->sequences.front();
    draft_tokens += proposal.tokens.size();
    for (size_t i = 0; proposal.verified + i < sequence.tokens.size(); ++i, ++gained) {
      const int32_t token = sequence.tokens[proposal.verified + i];
      // Lookups are scored even when they were not used, so that they are used again once they start to pay.
      const Lookup lookup = look_up(std::span(sequence.tokens).first(proposal.verified + i), source_of(sequence));
      if (lookup.match > 0) acceptance_.of_lookup(lookup.match).record(lookup.continuation.front() == token);
      if (i >= proposal.tokens.size() || proposal.rates[i] == nullptr) continue;
      has_drafted = true;
      proposal.rates[i]->record(proposal.tokens[i] == token);
      acceptance_.any_draft.record(proposal.tokens[i] == token);
    }
  }
  seconds -= engine_.draft().seconds_spent() - std::exchange(seconds_building_draft_, engine_.draft().seconds_spent());
  if (!proposals_.empty()) {
    constexpr double kDecay = 0.85;
    times_.record(proposals_.size() + draft_tokens, seconds - seconds_proposing_);
    recent_tokens_ = kDecay * recent_tokens_ + 1.0 * gained / proposals_.size();
    recent_seconds_ = kDecay * recent_seconds_ + seconds;
    ++rounds_;
    pace_self_draft(seconds, 1.0 * gained / proposals_.size());
  }
  summary_.draft_tokens += draft_tokens;
  summary_.accepted_draft_tokens += gained - proposals_.size();
  // The draft's time may have been measured at a bad moment. Let it decay, so that drafting is tried again.
  if (draft_seconds_per_cost_ && !has_drafted)
    *draft_seconds_per_cost_ =
        0.95 * *draft_seconds_per_cost_ + 0.05 * std::min(*draft_seconds_per_cost_, times_.seconds_for(1));
  proposals_.clear();
  for (Task* task : tasks) {
    for (Sequence& sequence : task->sequences) sequence.committed = SIZE_MAX;
    const auto mirror = task->finished ? draft_sequences_.find(task) : draft_sequences_.end();
    if (mirror != draft_sequences_.end()) drafter_.remember(std::move(draft_sequences_.extract(mirror).mapped()));
  }
}

}  // namespace pintpot
