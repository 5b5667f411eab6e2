#include <random>

#include "generate/generator.h"
#include "generate/scheduler.h"

namespace pintpot {
namespace {

uint64_t fresh_seed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

class SamplingTask final : public Task {
 public:
  SamplingTask(const GenerationContext& context, const Prompt& prompt, size_t sample, GenerationListener& listener)
      : context_(context),
        listener_(listener),
        prompt_tokens_(prompt.tokens.size()),
        length_limit_(prompt.length_limit),
        key_(noise_key(context.settings.seed ? *context.settings.seed : fresh_seed(),
                       prompt.source.empty() ? prompt.tokens : prompt.source, sample)),
        answer_(prompt.start_answer(context)) {
    finished = prompt.tokens.empty();
    if (finished) {
      answer_.finish("stop");
    } else {
      sequences.push_back(Sequence::start(prompt.tokens, prompt.source));
    }
  }

  size_t first_output() const override { return prompt_tokens_ - 1; }

  void accept(const Matrix& outputs) override {
    verify_draft(sequences.front(), outputs, [&](std::span<float> scores, std::span<const TokenId> tokens) {
      const auto logprobs =
          context_.on_logprobs ? context_.sampler.log_probabilities(scores) : std::span<const float>();
      context_.sampler.constrain(scores, {tokens, prompt_tokens_, length_limit_});
      const TokenId token = context_.sampler.choose(scores, key_, tokens.size());
      if (context_.on_logprobs) context_.on_logprobs(token, logprobs);
      answer_.add(token, tokens.size() + 1 == length_limit_);
      context_.count_token();
      finished = answer_.is_finished();
      return Chosen{token, finished};
    });
  }

  size_t room_for_draft_tokens() const override { return length_limit_ - sequences.front().tokens.size() - 1; }

  std::optional<DraftToken> choose_draft_token(std::span<float> scores,
                                               std::span<const TokenId> tokens) const override {
    context_.sampler.constrain(scores, {tokens, prompt_tokens_, length_limit_});
    const auto choice = context_.sampler.choose_with_margin(scores, key_, tokens.size());
    if (!choice) return std::nullopt;
    return DraftToken{choice->first, choice->second, context_.settings.is_eos(choice->first)};
  }

  void publish() override { answer_.publish(listener_); }

 private:
  const GenerationContext& context_;
  GenerationListener& listener_;
  size_t prompt_tokens_;
  size_t length_limit_;
  uint64_t key_;
  Answer answer_;
};

}  // namespace

std::unique_ptr<Task> make_sampling_task(const GenerationContext& context, const Prompt& prompt, size_t sample,
                                         GenerationListener& listener) {
  return std::make_unique<SamplingTask>(context, prompt, sample, listener);
}

}  // namespace pintpot
