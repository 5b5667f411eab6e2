#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "models/family.h"
#include "pintpot/options.h"
#include "text/tokenizer.h"

namespace pintpot {

/// The user's options over the model's generation_config.json, checked. The names are transformers'.
struct GenerationSettings {
  GenerationSettings(const GenerationOptions& options, const Config& config, const ModelFacts& facts,
                     std::span<const TokenId> stop_tokens);

  bool is_eos(TokenId token) const;
  /// The most tokens that a prompt and its answer may have together.
  size_t length_limit(size_t prompt_tokens, size_t context) const;
  /// One beam search gives all of a prompt's answers, and one sampling task gives one.
  size_t answers_per_task() const { return num_beams > 1 ? num_return_sequences : 1; }
  size_t tasks_per_prompt() const { return num_return_sequences / answers_per_task(); }

  std::optional<size_t> max_new_tokens;
  std::optional<size_t> max_length;
  size_t min_new_tokens = 0;
  size_t min_length = 0;
  size_t usual_length;
  TokenId decoder_start;
  std::vector<TokenId> eos;
  struct Stop {
    std::string text;
    /// Whether the stop also ends reasoning and tool calls, and not only an answer's content.
    bool applies_everywhere = false;
  };
  std::vector<Stop> stops;
  /// Special tokens that appear in an answer's text.
  std::map<TokenId, std::string> shown_tokens;
  /// Special tokens that stops must see, though an answer's text leaves them out.
  std::map<TokenId, std::string> unseen_tokens;
  size_t num_return_sequences;

  /// 0 for greedy choice.
  double temperature;
  size_t top_k;
  double top_p;
  double min_p;
  double typical_p;
  std::optional<uint64_t> seed;

  float repetition_penalty;
  float presence_penalty;
  float frequency_penalty;
  std::vector<std::pair<TokenId, float>> logit_bias;
  size_t no_repeat_ngram_size;
  std::vector<std::vector<TokenId>> bad_words;
  std::vector<TokenId> forced_bos;
  std::vector<TokenId> forced_eos;
  std::vector<TokenId> suppress_tokens;
  std::vector<TokenId> begin_suppress_tokens;

  enum class EarlyStopping { kNo, kYes, kNever };
  size_t num_beams;
  bool renormalize_logits;
  double length_penalty;
  EarlyStopping early_stopping;
};

}  // namespace pintpot
