#pragma once

#include <optional>
#include <span>
#include <vector>

#include "generate/generation_settings.h"

namespace pintpot {

/// Where a sequence stands when its next token is chosen.
struct Progression {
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
  /// What the samplers of one thread work in.
  struct Space {
    explicit Space(size_t vocabulary) : seen(vocabulary) {}
    static uint64_t memory_bytes(size_t vocabulary, bool samples, bool gives_logprobs);

    std::vector<bool> seen;
    std::vector<Candidate> candidates;
    std::vector<float> logprobs;
  };

  Sampler(const GenerationSettings& settings, Space& space)
      : settings_(settings), seen_(space.seen), candidates_(space.candidates), logprobs_(space.logprobs) {}

  /// Valid until the next call.
  std::span<const float> log_probabilities(std::span<const float> scores);

  /// Applies the penalties, bans and forced tokens to a row of scores.
  void constrain(std::span<float> scores, const Progression& sequence);

  /// The likeliest token, or a sample: that of the highest score after noise that depends only on `key`, the position
  /// and the token. So a choice can be replayed, whatever else ran. Throws if no token has a finite score.
  TokenId choose(std::span<const float> scores, uint64_t key, size_t position);
  /// The same choice, and its lead over the runner-up in units of the scores, which it spoils. It never throws.
  std::optional<std::pair<TokenId, float>> choose_with_lead(std::span<float> scores, uint64_t key, size_t position);

 private:
  void gather_top_k(std::span<const float> scores, float largest);
  void keep_first_with_mass(double share);
  double total_weight() const;

  const GenerationSettings& settings_;
  std::vector<bool>& seen_;
  /// Their scores are divided by the temperature, and the best is 0.
  std::vector<Candidate>& candidates_;
  std::vector<float>& logprobs_;
  double last_lead_ = 0;
};

[[noreturn]] void fail_without_finite_score();

/// The key for a prompt's `sample`th answer.
uint64_t noise_key(uint64_t seed, std::span<const TokenId> prompt, size_t sample);

}  // namespace pintpot
