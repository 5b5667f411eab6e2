#include "jobs/generation_job.h"
#include "jobs/token_spool.h"

namespace pintpot {
namespace {

class GenerateJob final : public GenerationJob {
 public:
  GenerateJob(ModelFiles& files, RowSource* rows, const GenerationOptions& generation,
              const InferenceOptions& inference, const ResourceOptions& resources, GenerationListener& listener)
      : GenerationJob(files, generation, inference, resources, listener), spool_(resources_) {
    if (rows == nullptr) {
      encoder_.is_chat({.prompt = ""});  // Loads the template, so that it counts.
      fit(open_ended_work(), sampler_bytes() + TokenSpool::kBytes + encoder_.held_bytes(), open_ended_bytes());
      return;
    }
    Workload work{.width = settings_.num_beams};
    uint64_t largest_row = 0;
    while (const auto row = rows->next()) {
      const Prompt prompt = prompt_for(*row);
      spool_.write(prompt.tokens);
      spool_.write(std::array<int32_t, 2>{prompt.is_continued, static_cast<int32_t>(prompt.length_limit)});
      largest_row = std::max(largest_row, size_of(*row));
      for (size_t i = 0; i < tasks_per_prompt(); ++i)
        work.add(prompt.tokens.size(), prompt.length_limit - prompt.tokens.size());
    }
    spool_.rewind();
    fit(work, sampler_bytes() + TokenSpool::kBytes + encoder_.held_bytes(), encoder_.working_bytes(largest_row));
  }

 private:
  std::unique_ptr<Task> next_task() {
    if (tasks_made_ % tasks_per_prompt() == 0) {
      auto tokens = spool_.read();
      if (!tokens) return nullptr;
      const auto facts = *spool_.read();
      prompt_ = {*std::move(tokens), facts[0] != 0, static_cast<size_t>(facts[1])};
    }
    return task_for(prompt_, tasks_made_++ % tasks_per_prompt());
  }

  void execute(Scheduler& scheduler) override {
    scheduler.run([&] { return next_task(); }, [&] { report_progress(scheduler); });
  }

  TokenSpool spool_;
  Prompt prompt_{};
  size_t tasks_made_ = 0;
};

}  // namespace

std::unique_ptr<Job> Model::generate(RowSource* rows, const GenerationOptions& generation,
                                     const InferenceOptions& inference, const ResourceOptions& resources,
                                     GenerationListener& listener) {
  return std::make_unique<GenerateJob>(*files_, rows, generation, inference, resources, listener);
}

}  // namespace pintpot
