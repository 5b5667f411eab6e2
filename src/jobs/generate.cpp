#include "generate/generator.h"
#include "jobs/ranks/spread_rows.h"
#include "setup/token_spool.h"

namespace pintpot {
namespace {

class GenerateJob final : public Job {
 public:
  GenerateJob(ModelFiles& files, RowSource* rows, const GenerationOptions& generation,
              const InferenceOptions& inference, const ResourceOptions& resources, GenerationListener& listener)
      : generator_(files, generation, inference, resources),
        joiner_(listener, generator_.default_settings.num_return_sequences),
        spool_(model_.resources()) {
    if (generator_.default_settings.temperature == 0 && generator_.default_settings.tasks_per_prompt() > 1) {
      throw InputError("--num-return-sequences {} needs a --temperature above 0, or as many beams",
                       generator_.default_settings.num_return_sequences);
    }
    Workload work{.width = generator_.default_settings.num_beams,
                  .most_at_once = static_cast<size_t>(generation.max_concurrency.value_or(INT32_MAX))};
    RowSizes largest;
    if (rows != nullptr) {
      largest =
          model_.encoder().read_all(*rows, model_.resources().budget, [&](const Row& row) { add_row(row, work); });
      work = model_.with_unread(work, largest, generator_.default_settings.max_new_tokens.value_or(model_.context()));
    } else {
      model_.encoder().is_chat({.prompt = ""});  // Loads the template, so that it counts.
      work = generator_.open_ended_work();
      constexpr uint64_t kGenerousBytesPerToken = 6;
      largest = {.text = 16 * kKiB + generator_.usual_context() * kGenerousBytesPerToken};
    }
    spool_.rewind();
    likely_tokens_ = work.likely_tokens();
    constexpr uint64_t kAnswerBytesPerByte = 16;
    const uint64_t joining =
        generator_.default_settings.num_return_sequences *
        (sizeof(Generation) + (model_.encoder().translates() ? kAnswerBytesPerByte * largest.text : 0));
    const uint64_t sampling =
        Sampler::Space::memory_bytes(model_.facts().vocabulary, generator_.default_settings.temperature > 0, false);
    Ledger reserved;
    model_.encoder().reserve(reserved, largest);
    reserved.reserve("token spool", TokenSpool::kBytes);
    reserved.reserve("answers", joining);
    reserved.reserve("sampler", sampling);
    generator_.fit(work, reserved);
  }

  JobPlan plan() const override { return model_.plan(); }

  JobSummary run() override {
    generator_.run(summary_, [&](Scheduler& scheduler) {
      scheduler.run([&] { return next_task(); }, model_.files().progress(), likely_tokens_);
    });
    return summary_;
  }

  size_t answers_for_a_row() const { return generator_.default_settings.num_return_sequences; }

 private:
  void add_row(const Row& row, Workload& work) {
    ++summary_.rows;
    generator_.for_each_piece(row, generator_.default_text, generator_.default_settings,
                              [&](const Prompt& prompt, const Piece& piece) { add_piece(prompt, piece, work); });
  }

  void add_piece(const Prompt& prompt, const Piece& piece, Workload& work) {
    summary_.prompt_tokens += prompt.size();
    for (size_t i = 0; i < generator_.default_settings.tasks_per_prompt(); ++i) {
      work.add(prompt.source.size(), prompt.tokens.size(), prompt.most_new_tokens());
    }
    spool_.write(
        std::array<size_t, 4>{prompt.is_continued, prompt.length_limit, piece.after.has_value(), prompt.likely_tokens});
    spool_.write(prompt.tokens);
    spool_.write(prompt.source);
    spool_.write(piece.before);
    if (piece.after) spool_.write(*piece.after);
  }

  std::unique_ptr<Task> next_task() {
    if (tasks_made_ % generator_.default_settings.tasks_per_prompt() == 0) {
      if (spool_.is_exhausted()) return nullptr;
      const auto numbers = spool_.read<std::vector<size_t>>();
      prompt_ = {spool_.read(), spool_.read(), numbers[0] != 0, numbers[1], numbers[3]};
      joiner_.expect(
          {spool_.read<std::string>(), numbers[2] != 0 ? std::optional(spool_.read<std::string>()) : std::nullopt});
    }
    return make_task(shared_, prompt_, tasks_made_++ % generator_.default_settings.tasks_per_prompt(), joiner_);
  }

  Generator generator_;
  PlannedModel& model_ = generator_.model;
  JobSummary summary_;
  size_t likely_tokens_ = 0;
  Sampler sampler_{generator_.default_settings, generator_.sampler_space};
  const GenerationContext shared_{generator_.default_settings, sampler_, generator_.default_text.tokenizer, summary_,
                                  model_.stopwatch};
  SentenceJoiner joiner_;
  TokenSpool spool_;
  Prompt prompt_{};
  size_t tasks_made_ = 0;
};

}  // namespace

std::unique_ptr<Job> Model::generate(RowSource* rows, const GenerationOptions& generation,
                                     const InferenceOptions& inference, const ResourceOptions& resources,
                                     GenerationListener& listener) {
  if (rows != nullptr) files_->lend_templates(*rows, inference, false);
  const auto make = [&](RowSource* own_rows, const ResourceOptions& own, GenerationListener& hearer) {
    auto job = std::make_unique<GenerateJob>(*files_, own_rows, generation, inference, own, hearer);
    const size_t answers = job->answers_for_a_row();
    return AnsweringJob{std::move(job), answers};
  };
  return spread_answers(*files_, rows, generation, inference, resources, listener, make);
}

}  // namespace pintpot
