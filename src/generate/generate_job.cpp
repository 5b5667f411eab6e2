#include "generate/jobs.h"
#include "generate/session/request.h"
#include "setup/token_spool.h"

namespace pintpot {
namespace {

/// Runs one ordered request on the caller's thread. Its prompts come from the spool as slots become free, so neither
/// the memory nor the batches depend on timing. Each sentence to translate is a passage, so that no row is held whole.
class GenerateJob final : public Job {
 public:
  GenerateJob(ModelFiles& files, RowSource* rows, const GenerationOptions& generation,
              const InferenceOptions& inference, const Resources& resources, GenerationListener& listener)
      : generator_(files, generation, inference, resources),
        joiner_(listener, settings_.num_return_sequences),
        spool_(model_.resources()) {
    if (settings_.temperature == 0 && settings_.tasks_per_prompt() > 1) {
      throw InputError("--num-return-sequences {} needs a --temperature above 0, or as many beams",
                       settings_.num_return_sequences);
    }
    Workload work{.width = settings_.num_beams,
                  .most_at_once = static_cast<size_t>(generation.max_concurrency.value_or(INT32_MAX))};
    RowSizes largest;
    if (rows != nullptr) {
      largest = model_.encoder().read_all(*rows, model_.resources(), [&](const Row& row) { add_row(row, work); });
      work = model_.with_unread(work, largest, settings_.max_new_tokens.value_or(model_.context()));
    } else {
      model_.encoder().is_chat({.prompt = ""});  // Loads the template, so that it counts.
      work = generator_.open_ended_work();
      constexpr uint64_t kGenerousBytesPerToken = 6;
      largest = {.text = 16 * kKiB + generator_.usual_context() * kGenerousBytesPerToken};
    }
    likely_tokens_ = work.likely_tokens();
    constexpr uint64_t kChoiceBytes = 2 * kKiB;
    work.bytes_per_sequence = kTasksPerSequence * kChoiceBytes;

    constexpr uint64_t kTranslatedBytesPerByte = 16;
    const uint64_t translated = model_.encoder().translates() ? kTranslatedBytesPerByte * largest.text : 0;
    Ledger reserved;
    model_.encoder().reserve(reserved, largest);
    reserved.reserve("token spool", TokenSpool::kBytes);
    reserved.reserve("answers", settings_.num_return_sequences * (sizeof(Generation) + translated));
    reserved.reserve("sampler",
                     Sampler::Space::memory_bytes(model_.facts().vocabulary, settings_.temperature > 0, false));
    generator_.fit(work, reserved);
  }

  JobPlan plan() const override { return model_.plan(); }

  JobSummary run() override {
    const auto request = std::make_shared<EncodedRequest>(settings_, generator_.default_text.tokenizer);
    request->in_order = true;
    request->mailbox = std::make_shared<Mailbox>(prompts_ * settings_.num_return_sequences);
    const std::unique_ptr<Reply> reply = Mailbox::reply_from(request->mailbox);
    const auto next_task = [&]() -> std::unique_ptr<Task> {
      if (request->passages.empty() && spool_.is_exhausted()) return nullptr;
      if (request->passages.empty()) request->passages.push_back(next_passage());
      return std::make_shared<Choice>(request, generator_)->next_task();
    };
    generator_.run([&](Scheduler& scheduler) {
      while (scheduler.step(next_task)) {
        while (const std::optional<AnswerUpdate> update = reply->next({})) update->tell(joiner_);
        model_.files().progress().advance("tokens", scheduler.progress(), likely_tokens_, Progress::Unit::kTokens);
      }
    });
    generator_.summary.rows = rows_;
    return generator_.summary;
  }

  size_t answers_per_row() const { return settings_.num_return_sequences; }

 private:
  void add_row(const Row& row, Workload& work) {
    ++rows_;
    generator_.for_each_piece(row, generator_.default_text, settings_, [&](const Prompt& prompt, const Piece& piece) {
      ++prompts_;
      for (size_t i = 0; i < settings_.tasks_per_prompt(); ++i) {
        work.add(prompt.source.size(), prompt.tokens.size(), prompt.most_new_tokens());
      }
      spool_.write(std::array<size_t, 4>{prompt.is_continued, prompt.length_limit, piece.after.has_value(),
                                         prompt.likely_tokens});
      spool_.write(prompt.tokens);
      spool_.write(prompt.source);
      spool_.write(piece.before);
      if (piece.after) spool_.write(*piece.after);
    });
  }

  std::shared_ptr<Passage> next_passage() {
    const auto numbers = spool_.read<std::vector<size_t>>();
    auto passage = std::make_shared<Passage>();
    passage->pieces.emplace_back(Prompt{spool_.read(), spool_.read(), numbers[0] != 0, numbers[1], numbers[3]},
                                 Piece{"", ""});
    joiner_.expect(
        {spool_.read<std::string>(), numbers[2] != 0 ? std::optional(spool_.read<std::string>()) : std::nullopt});
    return passage;
  }

  Generator generator_;
  PlannedModel& model_ = generator_.model;
  const GenerationSettings& settings_ = generator_.default_settings;
  SentenceJoiner joiner_;
  TokenSpool spool_;
  size_t rows_ = 0;
  size_t prompts_ = 0;
  size_t likely_tokens_ = 0;
};

}  // namespace

AnsweringJob make_generate_job(ModelFiles& files, RowSource* rows, const GenerationOptions& generation,
                               const InferenceOptions& inference, const Resources& resources,
                               GenerationListener& listener) {
  auto job = std::make_unique<GenerateJob>(files, rows, generation, inference, resources, listener);
  const size_t answers = job->answers_per_row();
  return {std::move(job), answers};
}

}  // namespace pintpot
