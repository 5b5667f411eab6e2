#include <cmath>

#include "backends/cpu/rowwise.h"
#include "generate/generator.h"

namespace pintpot {
namespace {

/// Beam search by transformers' rules. Beams share the pages of all that they have in common.
class BeamTask final : public Task {
 public:
  BeamTask(const GenerationContext& context, Prompt prompt, GenerationListener& listener)
      : context_(context),
        listener_(listener),
        settings_(context.settings),
        prompt_(std::move(prompt)),
        running_{{0, prompt_.start_answer(context)}} {
    finished = prompt_.tokens.empty();
    if (finished) {
      running_.front().answer.finish("stop");
      hypotheses_ = running_;
    } else {
      sequences.push_back(Sequence::start(prompt_.tokens, std::move(prompt_.source)));
    }
  }

  size_t width() const override { return settings_.num_beams; }
  size_t first_output() const override { return prompt_.tokens.size() - 1; }

  void accept(const Matrix& outputs) override {
    const size_t length = sequences.front().tokens.size() + 1;
    const std::vector<Step> steps = best_steps(outputs);
    std::vector<Sequence> beams;
    std::vector<Hypothesis> running;
    for (size_t rank = 0; rank < steps.size() && beams.size() < width(); ++rank) {
      const Step& step = steps[rank];
      Answer answer = running_[step.beam].answer;
      answer.add(step.token, length == prompt_.length_limit);
      if (!answer.is_finished()) {
        beams.emplace_back(sequences[step.beam]).tokens.push_back(step.token);
        running.push_back({step.score, std::move(answer)});
      } else if (rank < width()) {
        keep({normalized(step.score, length), std::move(answer)});
      }
    }
    running_ = std::move(running);
    finished = beams.empty() || !may_improve(length);
    if (!beams.empty()) sequences = std::move(beams);
    context_.count_token();
  }

  void publish() override {
    if (!finished) return;
    // Forced tokens can leave fewer answers than were asked for; the best one is then repeated.
    for (size_t i = 0; i < settings_.num_return_sequences; ++i) {
      Answer(hypotheses_[i < hypotheses_.size() ? i : 0].answer).publish(listener_);
    }
  }

 private:
  struct Step {
    float score;
    size_t beam;
    TokenId token;
  };
  struct Hypothesis {
    float score;
    Answer answer;
  };

  /// The best continuations, sorted. There are enough to fill all beams even if every EOS token is among them.
  std::vector<Step> best_steps(const Matrix& outputs) const {
    const size_t wanted = std::max<size_t>(2, 1 + settings_.eos.size()) * width();
    std::vector<Step> steps;
    for (size_t beam = 0; beam < outputs.rows; ++beam) {
      const std::span scores(outputs.row<float>(beam), outputs.columns);
      cpu::log_softmax(scores);
      context_.sampler.constrain(scores, {sequences[beam].tokens, prompt_.tokens.size(), prompt_.length_limit});
      if (settings_.renormalize_logits) cpu::log_softmax(scores);
      const auto floor = [&] { return steps.size() < wanted ? -HUGE_VALF : steps.back().score - running_[beam].score; };
      for (size_t token = 0; (token = cpu::find_above(scores, floor(), token)) < scores.size(); ++token) {
        const float score = scores[token] + running_[beam].score;
        steps.insert(std::ranges::upper_bound(steps, score, std::greater(), &Step::score),
                     {score, beam, static_cast<TokenId>(token)});
        if (steps.size() > wanted) steps.pop_back();
      }
    }
    if (steps.empty()) fail_without_finite_score();
    return steps;
  }

  float normalized(float score, size_t length) const {
    return score / static_cast<float>(std::pow(length - prompt_.tokens.size(), settings_.length_penalty));
  }

  void keep(Hypothesis hypothesis) {
    const auto place = std::ranges::upper_bound(hypotheses_, hypothesis.score, std::greater(), &Hypothesis::score);
    hypotheses_.insert(place, std::move(hypothesis));
    if (hypotheses_.size() > width()) hypotheses_.pop_back();
  }

  bool may_improve(size_t length) const {
    using enum GenerationSettings::EarlyStopping;
    if (hypotheses_.size() < width()) return true;
    if (settings_.early_stopping == kYes) return false;
    if (settings_.early_stopping == kNever && settings_.length_penalty > 0) length = prompt_.length_limit;
    return normalized(running_.front().score, length) > hypotheses_.back().score;
  }

  const GenerationContext& context_;
  GenerationListener& listener_;
  const GenerationSettings& settings_;
  Prompt prompt_;
  /// The hypothesis of each running sequence, with its summed log-probability.
  std::vector<Hypothesis> running_;
  /// Finished answers, best first.
  std::vector<Hypothesis> hypotheses_;
};

}  // namespace

std::unique_ptr<Task> make_beam_task(const GenerationContext& context, const Prompt& prompt,
                                     GenerationListener& listener) {
  return std::make_unique<BeamTask>(context, prompt, listener);
}

}  // namespace pintpot
