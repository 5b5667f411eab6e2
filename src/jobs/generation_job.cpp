#include "jobs/generation_job.h"

namespace pintpot {

void GenerationContext::count_tokens(size_t count) const {
  if (summary.new_tokens == 0) summary.first_token_seconds = stopwatch.seconds();
  summary.new_tokens += count;
}

Answer Prompt::start_answer(const GenerationContext& context) const {
  return {context.settings, context.tokenizer, is_continued ? std::span(tokens) : std::span<const TokenId>()};
}

GenerationJob::GenerationJob(ModelFiles& files, const GenerationOptions& generation, const InferenceOptions& inference,
                             const ResourceOptions& resources)
    : InferenceJob(files, inference, resources, Output::kLogits),
      settings_(generation, files.generation_config(), facts()),
      sampler_(settings_, facts().vocabulary),
      shared_{settings_, sampler_, files.tokenizer(), summary_, stopwatch_} {
  if (const auto tag = encoder_.target_language()) settings_.forced_bos = {*tag};
  if (!settings_.stop.empty() && shared_.tokenizer == nullptr) {
    throw InputError("--stop needs a tokenizer, and {} has none", files.name());
  }
}

Prompt GenerationJob::prompt_for(const Row& row) {
  const bool has_encoder = facts().decoder_start.has_value();
  Prompt prompt{.tokens = encoder_.prompt(row), .is_continued = !has_encoder && !encoder_.is_chat(row)};
  check_length(row, prompt.tokens.size(), has_encoder ? 0 : 1);
  summary_.prompt_tokens += prompt.tokens.size();
  if (has_encoder && !prompt.tokens.empty()) prompt.source = std::exchange(prompt.tokens, {settings_.decoder_start});
  prompt.length_limit = naming(row.origin, [&] { return settings_.length_limit(prompt.tokens.size(), context_); });

  return prompt;
}

std::unique_ptr<Task> GenerationJob::task_for(const Prompt& prompt, size_t index, GenerationListener& listener) const {
  auto task = settings_.num_beams > 1 ? make_beam_task(shared_, prompt, listener)
                                      : make_sampling_task(shared_, prompt, index, listener);
  task->likely_tokens = prompt.likely_tokens;
  return task;
}

Workload GenerationJob::open_ended_work() const {
  constexpr size_t kLikelyPromptTokens = 512;
  Workload work{.width = settings_.num_beams};
  if (facts().decoder_start) {
    work.add(usual_context(), 1, settings_.length_limit(1, context_) - 1);
    return work;
  }
  const size_t prompt = std::min(kLikelyPromptTokens, context_ / 2);
  work.add(0, prompt, settings_.max_new_tokens.value_or(context_ - prompt));
  work.longest_sequence = context_;
  return work;
}

RowSizes GenerationJob::open_ended_row() const {
  constexpr uint64_t kGenerousBytesPerToken = 6;
  return {.text = 16 * kKiB + usual_context() * kGenerousBytesPerToken};
}

}  // namespace pintpot
