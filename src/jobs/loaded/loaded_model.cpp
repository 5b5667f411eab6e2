#include "pintpot/loaded_model.h"

#include "jobs/detect/planned_detector.h"
#include "jobs/embed/embed_job.h"
#include "jobs/loaded/kept_session.h"
#include "jobs/option_values.h"
#include "jobs/score_job.h"
#include "setup/ranks/joining.h"

namespace pintpot {
namespace {

/// Equal for equal options.
template <class... Groups>
std::string values_of(const Groups&... groups) {
  return dump_json(values_by_flag(groups...));
}

}  // namespace

struct LoadedModel::Kept {
  std::string options;
  std::unique_ptr<ScoreJob> scorer;
  std::shared_ptr<PlannedDetector> detector;
  std::unique_ptr<KeptSession> session;
  std::unique_ptr<EmbedJob> embedder;
};

LoadedModel::LoadedModel(ModelOptions options, Progress& progress)
    : options_(std::move(options)), progress_(progress) {}

LoadedModel::~LoadedModel() = default;

/// Every job starts here, since this may end the kept engine.
Model& LoadedModel::model(const InferenceOptions& inference) {
  // A tokenizer keeps the source language that it was last given.
  const bool has_stale_language =
      std::exchange(has_chosen_language_, inference.src_lang.has_value()) && !inference.src_lang;
  if (model_ && (has_stale_language || model_->files_->has_changed())) release();
  if (!model_) model_ = std::make_unique<Model>(options_, progress_);
  return *model_;
}

void LoadedModel::open(const ResourceOptions& resources) {
  ResourceOptions own = resources;
  own.num_processes.reset();
  const Resources checked(own);
  model();
}

void LoadedModel::end_engine() { kept_.reset(); }

void LoadedModel::release() {
  end_engine();
  model_.reset();
  release_freed_memory();
}

Model& LoadedModel::afresh(const InferenceOptions& inference) {
  release();
  return model(inference);
}

/// A job that fails halfway leaves its engine in no known state.
JobSummary LoadedModel::run_kept(const std::function<JobSummary()>& run) {
  try {
    return run();
  } catch (...) {
    end_engine();
    throw;
  }
}

JobSummary LoadedModel::generate(RowSource& rows, const GenerationOptions& generation,
                                 const InferenceOptions& inference, const ResourceOptions& resources,
                                 GenerationListener& listener) {
  if (rows.local_path() || ranks_for(resources).size() > 1) {
    return afresh(inference).generate(&rows, generation, inference, resources, listener)->run();
  }
  const Stopwatch stopwatch;
  Model& current = model(inference);
  current.files_->text().lend_templates(rows, inference, false);
  const size_t each = std::clamp<int64_t>(generation.num_return_sequences.value_or(1), 1, INT32_MAX);
  PeekedRows peeked(rows, KeptSession::kMostAnswers / each, KeptSession::kMostBytes);
  const size_t answers = peeked.held().size() * each;
  const std::string options = values_of(KeptSession::fixed_part(generation), inference, resources);
  if (!peeked.is_whole() || !kept_ || !kept_->session || kept_->session->has_failed() || kept_->options != options ||
      !kept_->session->has_room_for(answers, peeked.bytes())) {
    end_engine();
  }
  // A session has limits that a job has not, and needs a little more memory. So the job has the last word on refusals.
  if (!kept_ && peeked.is_whole() && answers > 0) {
    kept_ = std::make_unique<Kept>(options, nullptr, nullptr,
                                   KeptSession::start(current, peeked, answers, generation, inference, resources));
    if (!kept_->session) end_engine();
  }
  if (const auto reply = kept_ ? kept_->session->submit(peeked.held(), generation) : nullptr) {
    return kept_->session->relay(*reply, listener, progress_, stopwatch);
  }
  // A GPU's default budget is what is free of it when the job is made.
  if (DeviceOption(resources).is_gpu && !resources.gpu_memory) end_engine();
  auto job = current.generate(&peeked, generation, inference, resources, listener);
  end_engine();
  return job->run();
}

JobSummary LoadedModel::score(RowSource& rows, const InferenceOptions& inference, const ResourceOptions& resources,
                              ScoreListener listener, RewardListener rewards) {
  if (ranks_for(resources).size() > 1) {
    return afresh(inference).score(rows, inference, resources, std::move(listener), std::move(rewards))->run();
  }
  Model& current = model(inference);
  const std::string options = values_of(inference, resources);
  if (!kept_ || !kept_->scorer || kept_->options != options) {
    end_engine();
    kept_ = std::make_unique<Kept>(
        options, std::make_unique<ScoreJob>(*current.files_, inference,
                                            Resources(resources, Resources::Work::kOnDevice), Runs::kAgain));
  }
  current.files_->text().lend_templates(rows, inference, true);
  kept_->scorer->take(rows, std::move(listener), std::move(rewards));
  return run_kept([&] { return kept_->scorer->run(); });
}

JobSummary LoadedModel::embed(RowSource& rows, const EmbeddingOptions& options, const ResourceOptions& resources,
                              EmbeddingListener listener) {
  Model& current = model();
  if (!kept_ || !kept_->embedder || kept_->options != values_of(options, resources)) {
    end_engine();
    kept_ = std::make_unique<Kept>(
        Kept{.options = values_of(options, resources),
             .embedder = std::make_unique<EmbedJob>(*current.files_, options,
                                                    Resources(resources, Resources::Work::kOnDevice), Runs::kAgain)});
  }
  kept_->embedder->take(rows, std::move(listener));
  return run_kept([&] { return kept_->embedder->run(); });
}

JobSummary LoadedModel::detect(const std::vector<ImageInput>& images, const DetectionOptions& options,
                               const ResourceOptions& resources, const DetectionListener& listener) {
  Model& current = model();
  std::unique_ptr<Job> job;
  if (kept_ && kept_->detector && kept_->options == values_of(resources)) {
    try {
      job = make_detect_job(kept_->detector, images, options, listener);
    } catch (const BudgetError&) {
      end_engine();  // The room that earlier images took may be all that is missing.
    }
  }
  if (!job) {
    end_engine();
    const auto detector = std::make_shared<PlannedDetector>(*current.files_, resources);
    job = make_detect_job(detector, images, options, listener);
    kept_ = std::make_unique<Kept>(values_of(resources), nullptr, detector);
  }
  return run_kept([&] { return std::exchange(job, nullptr)->run(); });
}

JobSummary LoadedModel::tokenize(RowSource& rows, const InferenceOptions& inference, const ResourceOptions& resources,
                                 TokenListener listener) {
  Model& current = model(inference);
  // A kept engine's plan has counted the tokenizer, if that is there, and leaves room to encode a short row.
  if (!current.files_->text().has_read_tokenizer()) end_engine();
  WatchedRows watched(rows, [&](const Row& row) {
    if (row.source_bytes > ExampleRunner::kShortRowBytes) end_engine();
  });
  return current.tokenize(watched, inference, resources, std::move(listener))->run();
}

}  // namespace pintpot
