#pragma once

#include "pintpot/training.h"
#include "setup/model_files.h"
#include "setup/resources.h"

namespace pintpot {

/// One rank's part of Model::train().
std::unique_ptr<Job> make_training_job(ModelFiles& files, RowSource& rows, RowSource* eval_rows,
                                       const TrainingOptions& options, const InferenceOptions& inference,
                                       const Resources& resources, TrainingListener& listener);

}  // namespace pintpot
