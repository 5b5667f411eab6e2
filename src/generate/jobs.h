#pragma once

#include "pintpot/session.h"
#include "setup/model_files.h"

// The two clients of a Generator. Both submit an EncodedRequest and read its Reply.
namespace pintpot {

struct AnsweringJob {
  std::unique_ptr<Job> job;
  size_t answers_per_row;
};

/// Answers rows that are all known before it is planned. See Model::generate().
AnsweringJob make_generate_job(ModelFiles& files, RowSource* rows, const GenerationOptions& generation,
                               const InferenceOptions& inference, const Resources& resources,
                               GenerationListener& listener);

/// Answers requests as they arrive. Each of `adapters` is the model under one of SessionOptions::adapters.
std::unique_ptr<Session> make_session(ModelFiles& files, std::span<const ModelOptions> adapters,
                                      const SessionOptions& options, const GenerationOptions& defaults,
                                      const InferenceOptions& inference, const Resources& resources);

}  // namespace pintpot
