#include "pintpot/model.h"

#include "convert/convert_job.h"
#include "jobs/option_values.h"
#include "jobs/ranks/ranked_job.h"
#include "jobs/ranks/spread_rows.h"
#include "train/training_job.h"

namespace pintpot {

Model::Model(const ModelOptions& options, Progress& progress)
    : options_(options), files_(std::make_unique<ModelFiles>(options, progress)) {}

Model::~Model() = default;

std::unique_ptr<Job> Model::generate(RowSource* rows, const GenerationOptions& generation,
                                     const InferenceOptions& inference, const ResourceOptions& resources,
                                     GenerationListener& listener) {
  if (rows != nullptr) files_->text().lend_templates(*rows, inference, false);
  const auto make = [&](RowSource* own_rows, const Resources& own, GenerationListener& own_listener) {
    return make_generate_job(*files_, own_rows, generation, inference, own, own_listener);
  };
  return spread_answers(*files_, rows, generation, inference, resources, listener, make);
}

std::unique_ptr<Session> Model::session(const SessionOptions& options, const GenerationOptions& defaults,
                                        const InferenceOptions& inference, const ResourceOptions& resources) {
  std::vector<ModelOptions> adapters;
  for (const std::string& adapter : options.adapters) adapters.emplace_back(options_).adapter.push_back(adapter);
  return make_session(*files_, adapters, options, defaults, inference,
                      Resources(resources, Resources::Work::kOnDevice));
}

std::unique_ptr<Job> Model::train(RowSource& rows, RowSource* eval_rows, const TrainingOptions& options,
                                  const InferenceOptions& inference, const ResourceOptions& resources,
                                  TrainingListener& listener) {
  return job_over_ranks("train", *files_, resources, values_by_flag(options, inference), [&](const Resources& own) {
    return make_training_job(*files_, rows, eval_rows, options, inference, own, listener);
  });
}

std::unique_ptr<Job> Model::merge(const RewriteOptions& options, const ResourceOptions& resources) {
  if (files_->adapter_count() == 0) {
    throw InputError("{} is no adapter and none was given: name one, or use convert", files_->name());
  }
  return convert(options, resources);
}

std::unique_ptr<Job> Model::convert(const RewriteOptions& options, const ResourceOptions& resources) {
  return make_convert_job(*files_, options, Resources(resources));
}

}  // namespace pintpot
