#pragma once

#include <optional>
#include <span>
#include <vector>

#include "generate/generation_settings.h"

namespace pintpot {

/// A sequence at the moment when its next token is chosen.
struct SequenceState {
  std::span<const TokenId> tokens;
  size_t prompt_tokens;
  size_t length_limit;
};

/// Chooses tokens by transformers' rules, in its order.
class Sampler {
  struct Candidate {
    TokenId token;
    float score;
  };

 public:
  /// Working memory, shared by the samplers of one thread.
  struct Space {
    explicit Space(size_t vocabulary) : seen(vocabulary) {}
    static uint64_t memory_bytes(size_t vocabulary, bool samples, bool gives_logprobs);

    std::vector<bool> seen;
    std::vector<Candidate> candidates;
    std::vector<float> logprobs;
  };

  Sampler(const GenerationSettings& settings, Space& space)
      : settings_(settings), seen_(space.seen), candidates_(space.candidates), logprobs_(space.logprobs) {}

  /// The result is valid until the next call.
  std::span<const float> log_probabilities(std::span<const float> scores);

  /// Applies the penalties, bans and forced tokens to a row of scores.
  void constrain(std::span<float> scores, const SequenceState& sequence);

  /// Returns the likeliest token, or samples by the Gumbel-max trick with noise that depends only on `key`, the
  /// position and the token. So a choice does not depend on what else ran. Throws if no token has a finite score.
  TokenId choose(std::span<const float> scores, uint64_t key, size_t position);
  /// Returns the same token with its margin over the runner-up, or nothing if no score is finite. It overwrites
  /// `scores`.
  std::optional<std::pair<TokenId, float>> choose_with_margin(std::span<float> scores, uint64_t key, size_t position);

 private:
  void gather_top_k(std::span<const float> scores, float largest);
  void keep_first_with_mass(double share);
  double total_weight() const;

  const GenerationSettings& settings_;
  std::vector<bool>& seen_;
  /// The candidates' scores are divided by the temperature, and shifted so that the best is 0.
  std::vector<Candidate>& candidates_;
  std::vector<float>& logprobs_;
  double last_margin_ = 0;
};

[[noreturn]] void fail_without_finite_score();

/// The noise key of a prompt's `sample`th answer.
uint64_t noise_key(uint64_t seed, std::span<const TokenId> prompt, size_t sample);

}  // namespace pintpot
