#include "jobs/generation_job.h"
#include "jobs/ranks/spread_rows.h"
#include "jobs/token_spool.h"

namespace pintpot {
namespace {

class GenerateJob final : public GenerationJob {
 public:
  GenerateJob(ModelFiles& files, RowSource* rows, const GenerationOptions& generation,
              const InferenceOptions& inference, const ResourceOptions& resources, GenerationListener& listener)
      : GenerationJob(files, generation, inference, resources),
        joiner_(listener, settings_.num_return_sequences),
        spool_(resources_) {
    if (settings_.temperature == 0 && settings_.tasks_per_prompt() > 1) {
      throw InputError("--num-return-sequences {} needs a --temperature above 0, or as many beams",
                       settings_.num_return_sequences);
    }
    Workload work{.width = settings_.num_beams,
                  .most_at_once = static_cast<size_t>(generation.max_concurrency.value_or(INT32_MAX))};
    RowSizes largest;
    if (rows != nullptr) {
      largest = encoder_.read_all(*rows, resources_.budget, [&](const Row& row) { add_row(row, work); });
      work = with_unread(work, largest, settings_.max_new_tokens.value_or(context_));
    } else {
      encoder_.is_chat({.prompt = ""});  // Loads the template, so that it counts.
      work = open_ended_work();
      constexpr uint64_t kGenerousBytesPerToken = 6;
      largest = {.text = 16 * kKiB + usual_context() * kGenerousBytesPerToken};
    }
    spool_.rewind();
    constexpr uint64_t kAnswerBytesPerByte = 16;
    const uint64_t joining = settings_.num_return_sequences *
                             (sizeof(Generation) + (encoder_.translates() ? kAnswerBytesPerByte * largest.text : 0));
    const uint64_t sampling = Sampler::Space::memory_bytes(facts().vocabulary, settings_.temperature > 0, false);
    fit_generation(work, TokenSpool::kBytes + encoder_.held_bytes() + joining + sampling,
                   encoder_.working_bytes(largest));
  }

  size_t answers_for_a_row() const { return settings_.num_return_sequences; }

 private:
  void add_row(const Row& row, Workload& work) {
    ++summary_.rows;
    for_each_piece(row, text_settings_, settings_,
                   [&](const Prompt& prompt, const Piece& piece) { add_piece(prompt, piece, work); });
  }

  void add_piece(const Prompt& prompt, const Piece& piece, Workload& work) {
    summary_.prompt_tokens += prompt.size();
    for (size_t i = 0; i < settings_.tasks_per_prompt(); ++i) {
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
    if (tasks_made_ % settings_.tasks_per_prompt() == 0) {
      if (spool_.is_exhausted()) return nullptr;
      const auto numbers = spool_.read<std::vector<size_t>>();
      prompt_ = {spool_.read(), spool_.read(), numbers[0] != 0, numbers[1], numbers[3]};
      joiner_.expect(
          {spool_.read<std::string>(), numbers[2] != 0 ? std::optional(spool_.read<std::string>()) : std::nullopt});
    }
    return make_task(shared_, prompt_, tasks_made_++ % settings_.tasks_per_prompt(), joiner_);
  }

  void generate(Scheduler& scheduler) override {
    scheduler.run([&] { return next_task(); }, [&] { report_progress(scheduler); });
  }

  Sampler sampler_{settings_, sampler_space_};
  const GenerationContext shared_{settings_, sampler_, text_settings_.tokenizer, summary_, stopwatch_};
  PassageJoiner joiner_;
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
