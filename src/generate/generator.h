#pragma once

#include "generate/answer.h"
#include "generate/sampler.h"
#include "generate/scheduler.h"
#include "generate/sentence_joiner.h"
#include "setup/planned_model.h"

namespace pintpot {

/// What the tasks of one Choice share.
struct GenerationContext {
  const GenerationSettings& settings;
  Sampler& sampler;
  const Tokenizer* tokenizer;

  JobSummary& summary;
  const Stopwatch& stopwatch;
  /// If set, it is called with each sampled token and the log-probabilities of all tokens.
  std::function<void(TokenId, std::span<const float>)> on_logprobs;
  /// If set, calls of these are not part of an answer's content.
  std::shared_ptr<const Toolbox> tools;

  void count_token() const;
};

struct Prompt {
  /// What the decoder starts with, and what the encoder reads, if there is one.
  std::vector<TokenId> tokens;
  std::vector<TokenId> source;
  /// Whether the answer goes on with its text, rather than replying to it.
  bool is_continued;
  size_t length_limit;
  size_t likely_tokens = 1;

  /// The tokens that the user gave.
  size_t size() const { return source.empty() ? tokens.size() : source.size(); }
  size_t most_new_tokens() const { return tokens.empty() ? 0 : length_limit - tokens.size(); }
  Answer start_answer(const GenerationContext& context) const;
};

/// One answer, a token at a time. An empty prompt has an empty answer.
std::unique_ptr<Task> make_sampling_task(const GenerationContext& context, const Prompt& prompt, size_t sample,
                                         GenerationListener& listener);

/// The best `num_return_sequences` answers that a beam search finds.
std::unique_ptr<Task> make_beam_task(const GenerationContext& context, const Prompt& prompt,
                                     GenerationListener& listener);

/// How a model reads prompts and ends answers, which an adapter may change.
struct TextSettings {
  TextSettings(ModelFiles& own_files, RowEncoder& own_encoder);

  ModelFiles& files;
  RowEncoder& encoder;
  Config config;
  const Tokenizer* tokenizer;
  std::vector<TokenId> stop_tokens;
};

/// A planned model with what generating adds to it: settings, prompts and speculation.
class Generator {
 public:
  Generator(ModelFiles& files, const GenerationOptions& generation, const InferenceOptions& inference,
            const Resources& resources, std::span<const ModelOptions> adapters = {});

  /// As PlannedModel's, with room for speculation and with any draft model.
  void fit(Workload work, Ledger reserved);
  void start();
  void run(FunctionRef<void(Scheduler&)> body);

  GenerationSettings settings_for(const GenerationOptions& options, const TextSettings& text_settings) const;
  /// Translation models drop sentences from a paragraph, so they get one at a time. Any other row is one piece.
  /// Throws InputError if one leaves no room for an answer.
  void for_each_piece(const Row& row, const TextSettings& text_settings, const GenerationSettings& settings,
                      FunctionRef<void(Prompt&&, Piece&&)> use) const;

  /// Prompts that are not known yet, and may fill the context: up to `most` at once, and as a rule `usual`.
  Workload open_ended_work(size_t most = 1, size_t usual = 1) const;
  size_t usual_context() const {
    return model.options().max_context ? model.context() : std::min(model.context(), model.facts().usual_length);
  }

  PlannedModel model;
  const TextSettings default_text;
  const GenerationSettings default_settings;
  Sampler::Space sampler_space;
  JobSummary summary;

 private:
  Prompt prompt_for(const Row& row, const TextSettings& text_settings, const GenerationSettings& settings) const;

  const Speculation speculation_;
  /// --draft-model, if it was given.
  std::optional<ModelFiles> draft_files_;
  std::optional<PlannedModel> draft_model_;
};

}  // namespace pintpot
