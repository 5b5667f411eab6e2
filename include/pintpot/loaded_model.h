#pragma once

#include <memory>

#include "pintpot/model.h"

namespace pintpot {

/// A model for a program that runs many jobs. The latest job's engine is kept, with its resident weights and prefix
/// cache, and is reused if the next job has the same kind and resources. Any other job frees it first, so the budget
/// always holds. Results equal those of Model's jobs on the files as they are at the time of the call. It is not
/// thread-safe.
class LoadedModel {
 public:
  /// `progress` must outlive it.
  LoadedModel(ModelOptions options, Progress& progress);
  ~LoadedModel();

  /// Finds the files, and checks the options. Throws InputError.
  void open(const ResourceOptions& resources);

  JobSummary generate(RowSource& rows, const GenerationOptions& generation, const InferenceOptions& inference,
                      const ResourceOptions& resources, GenerationListener& listener);
  JobSummary score(RowSource& rows, const InferenceOptions& inference, const ResourceOptions& resources,
                   ScoreListener listener, RewardListener rewards = {});
  JobSummary embed(RowSource& rows, const EmbeddingOptions& options, const ResourceOptions& resources,
                   EmbeddingListener listener);
  JobSummary detect(const std::vector<ImageInput>& images, const DetectionOptions& options,
                    const ResourceOptions& resources, const DetectionListener& listener);
  /// Keeps the engine if the rows are short.
  JobSummary tokenize(RowSource& rows, const InferenceOptions& inference, const ResourceOptions& resources,
                      TokenListener listener);

  /// Returns a Model with nothing cached, for any other job or plan. It is valid until the next call.
  Model& afresh(const InferenceOptions& inference = {});
  /// Frees the memory pools, but keeps the tensor headers and the tokenizer.
  void end_engine();
  /// Frees all memory. The next call opens the files again.
  void release();

 private:
  struct Kept;

  Model& model(const InferenceOptions& inference = {});
  JobSummary run_kept(const std::function<JobSummary()>& run);

  const ModelOptions options_;
  Progress& progress_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Kept> kept_;
  bool has_chosen_language_ = false;
};

}  // namespace pintpot
