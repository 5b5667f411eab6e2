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
                             const ResourceOptions& resources, GenerationListener& listener)
    : InferenceJob(files, inference, resources, Output::kLogits),
      settings_(generation, files.generation_config(), facts().vocabulary),
      sampler_(settings_, facts().vocabulary),
      shared_{settings_, sampler_, files.tokenizer(), listener, summary_, stopwatch_} {
  if (!settings_.stop.empty() && shared_.tokenizer == nullptr) {
    throw InputError("--stop needs a tokenizer, and {} has none", files.name());
  }
}

Prompt GenerationJob::prompt_for(const Row& row) {
  Prompt prompt{encoder_.prompt(row), !encoder_.is_chat(row)};
  check_length(row, prompt.tokens.size(), 1);
  prompt.length_limit = naming_row(row, [&] { return settings_.length_limit(prompt.tokens.size(), context_); });
  ++summary_.rows;
  summary_.prompt_tokens += prompt.tokens.size();
  return prompt;
}

std::unique_ptr<Task> GenerationJob::task_for(const Prompt& prompt, size_t index) const {
  return settings_.num_beams > 1 ? make_beam_task(shared_, prompt) : make_sampling_task(shared_, prompt, index);
}

Workload GenerationJob::open_ended_work() const {
  constexpr size_t kLikelyPromptTokens = 512;
  const size_t prompt = std::min(kLikelyPromptTokens, context_ / 2);
  Workload work{.width = settings_.num_beams};
  work.add(prompt, settings_.max_new_tokens.value_or(context_ - prompt));
  work.longest_sequence = context_;
  return work;
}

uint64_t GenerationJob::open_ended_bytes() const {
  constexpr uint64_t kGenerousBytesPerToken = 6;
  return encoder_.working_bytes(context_ * kGenerousBytesPerToken);
}

}  // namespace pintpot
