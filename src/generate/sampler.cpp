#include "generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/rowwise.h"
#include "util/random.h"

namespace pintpot {
namespace {

bool ends_with(std::span<const TokenId> tokens, std::span<const TokenId> ending) {
  return tokens.size() >= ending.size() && std::ranges::equal(tokens.last(ending.size()), ending);
}

void ban(std::span<float> scores, std::span<const TokenId> tokens) {
  for (const TokenId token : tokens) scores[token] = -INFINITY;
}

void force(std::span<float> scores, std::span<const TokenId> tokens) {
  if (tokens.empty()) return;
  std::ranges::fill(scores, -INFINITY);
  for (const TokenId token : tokens) scores[token] = 0;
}

}  // namespace

void fail_without_finite_score() {
  throw Error("no token has a finite score: the weights are damaged, or the settings ban every token");
}

uint64_t noise_key(uint64_t seed, std::span<const TokenId> prompt, size_t sample) {
  uint64_t key = mix(mix(0, seed), sample);
  for (const TokenId token : prompt) key = mix(key, token);
  return key;
}

uint64_t Sampler::Space::memory_bytes(size_t vocabulary, bool samples, bool gives_logprobs) {
  return vocabulary / 8 + vocabulary * ((samples ? sizeof(Candidate) : 0) + (gives_logprobs ? sizeof(float) : 0));
}

std::span<const float> Sampler::log_probabilities(std::span<const float> scores) {
  logprobs_.assign(scores.begin(), scores.end());
  cpu::log_softmax(logprobs_);
  return logprobs_;
}

void Sampler::constrain(std::span<float> scores, const SequenceState& sequence) {
  const auto tokens = sequence.tokens;
  if (const float penalty = settings_.repetition_penalty; penalty != 1) {
    for (const TokenId token : tokens) {
      if (!seen_[token]) scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
      seen_[token] = true;
    }
    for (const TokenId token : tokens) seen_[token] = false;
  }
  if (settings_.presence_penalty != 0 || settings_.frequency_penalty != 0) {
    const auto answer = tokens.subspan(sequence.prompt_tokens);
    for (const TokenId token : answer) {
      scores[token] -= settings_.frequency_penalty + (seen_[token] ? 0 : settings_.presence_penalty);
      seen_[token] = true;
    }
    for (const TokenId token : answer) seen_[token] = false;
  }
  for (const auto& [token, bias] : settings_.logit_bias) scores[token] += bias;
  if (const size_t n = settings_.no_repeat_ngram_size; n > 0) {
    for (size_t first = 0; first + n <= tokens.size(); ++first) {
      if (ends_with(tokens, tokens.subspan(first, n - 1))) scores[tokens[first + n - 1]] = -INFINITY;
    }
  }
  for (const auto& word : settings_.bad_words) {
    if (ends_with(tokens, std::span(word).first(word.size() - 1))) scores[word.back()] = -INFINITY;
  }
  if (tokens.size() < std::max(settings_.min_length, sequence.prompt_tokens + settings_.min_new_tokens)) {
    ban(scores, settings_.eos);
  }
  if (tokens.size() == 1) force(scores, settings_.forced_bos);
  if (tokens.size() + 1 == sequence.length_limit) force(scores, settings_.forced_eos);
  ban(scores, settings_.suppress_tokens);
  const bool starts_forced = sequence.prompt_tokens == 1 && !settings_.forced_bos.empty();
  if (tokens.size() == sequence.prompt_tokens + starts_forced) ban(scores, settings_.begin_suppress_tokens);
}

/// Keeps every token that ties with the kth. The floor rises as better ones turn up, so most tokens cost one compare.
void Sampler::gather_top_k(std::span<const float> scores, float largest) {
  const size_t k = settings_.top_k == 0 ? scores.size() : settings_.top_k;
  // Below this, a token's chance is under 1e-13, and all of them together change no filter.
  constexpr double kNegligible = -30;
  auto floor = static_cast<float>(largest + kNegligible * settings_.temperature);
  const auto cut = [&] {
    if (candidates_.size() <= k) return;
    std::ranges::nth_element(candidates_, candidates_.begin() + (k - 1), std::greater(), &Candidate::score);
    floor = candidates_[k - 1].score;
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.score < floor; });
  };
  candidates_.clear();
  candidates_.reserve(scores.size());
  const auto next_from = [&](size_t token) {
    return cpu::find_above(scores, std::nextafter(floor, -HUGE_VALF), token);
  };
  for (size_t token = next_from(0), next_cut = 4 * k; token < scores.size(); token = next_from(token + 1)) {
    candidates_.push_back({static_cast<TokenId>(token), scores[token]});
    if (candidates_.size() < next_cut) continue;
    cut();
    next_cut = 4 * candidates_.size();
  }
  cut();
  for (Candidate& candidate : candidates_) candidate.score = (candidate.score - largest) / settings_.temperature;
}

double Sampler::total_weight() const {
  double total = 0;
  for (const Candidate& candidate : candidates_) total += std::exp(candidate.score);
  return total;
}

/// Keeps the fewest of the first candidates that hold `share` of the probability.
void Sampler::keep_first_with_mass(double share) {
  double missing = share * total_weight();
  size_t kept = 0;
  do {
    missing -= std::exp(candidates_[kept].score);
  } while (++kept < candidates_.size() && missing > 0);
  candidates_.resize(kept);
}

TokenId Sampler::choose(std::span<const float> scores, uint64_t key, size_t position) {
  const size_t best = cpu::find_largest(scores);
  if (best == scores.size()) fail_without_finite_score();
  if (settings_.temperature == 0) return best;

  gather_top_k(scores, scores[best]);
  if (settings_.top_p < 1) {
    // Tokens this unlikely cannot together reach into the kept share, so they need no sorting.
    const double floor = std::log((1 - settings_.top_p) * total_weight() / candidates_.size()) - 1;
    const auto rest = std::ranges::partition(candidates_, [&](const Candidate& c) { return c.score >= floor; });
    std::ranges::sort(candidates_.begin(), rest.begin(), {},
                      [](const Candidate& c) { return std::pair(-c.score, c.token); });
    keep_first_with_mass(settings_.top_p);
  }
  const double floor = std::log(settings_.min_p);
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.score < floor; });
  if (settings_.typical_p < 1) {
    double mean = 0;
    for (const Candidate& candidate : candidates_) mean += candidate.score * std::exp(candidate.score);
    mean /= total_weight();
    std::ranges::sort(candidates_, {},
                      [&](const Candidate& c) { return std::pair(std::abs(c.score - mean), c.token); });
    keep_first_with_mass(settings_.typical_p);
  }

  const uint64_t step = mix(key, position);
  std::pair<double, TokenId> winner(-INFINITY, 0);
  double second = -INFINITY;
  for (const Candidate& candidate : candidates_) {
    const double gumbel = -std::log(-std::log(unit_interval(mix(step, candidate.token))));
    second = std::max(second, std::min(winner.first, candidate.score + gumbel));
    winner = std::max(winner, {candidate.score + gumbel, candidate.token});
  }
  last_margin_ = (winner.first - second) * settings_.temperature;
  return winner.second;
}

std::optional<std::pair<TokenId, float>> Sampler::choose_with_margin(std::span<float> scores, uint64_t key,
                                                                     size_t position) {
  if (cpu::find_largest(scores) == scores.size()) return std::nullopt;
  const TokenId token = choose(scores, key, position);
  if (settings_.temperature > 0) return std::pair(token, last_margin_);
  const float best = std::exchange(scores[token], -INFINITY);
  const size_t second = cpu::find_largest(scores);
  return std::pair(token, second == scores.size() ? HUGE_VALF : best - scores[second]);
}

}  // namespace pintpot
