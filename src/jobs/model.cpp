#include "pintpot/model.h"

#include "jobs/ranks/spread_rows.h"

namespace pintpot {

Model::Model(const ModelOptions& options, Progress& progress)
    : options_(options), files_(std::make_unique<ModelFiles>(options, progress)) {}

Model::~Model() = default;

std::unique_ptr<Job> Model::generate(RowSource* rows, const GenerationOptions& generation,
                                     const InferenceOptions& inference, const ResourceOptions& resources,
                                     GenerationListener& listener) {
  if (rows != nullptr) files_->lend_templates(*rows, inference, false);
  const auto make = [&](RowSource* own_rows, const ResourceOptions& own, GenerationListener& own_listener) {
    return make_generate_job(*files_, own_rows, generation, inference, own, own_listener);
  };
  return spread_answers(*files_, rows, generation, inference, resources, listener, make);
}

std::unique_ptr<Session> Model::session(const SessionOptions& options, const GenerationOptions& defaults,
                                        const InferenceOptions& inference, const ResourceOptions& resources) {
  std::vector<ModelOptions> adapters;
  for (const std::string& adapter : options.adapters) adapters.emplace_back(options_).adapter.push_back(adapter);
  return make_session(*files_, adapters, options, defaults, inference, resources);
}

}  // namespace pintpot
