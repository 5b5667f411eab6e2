#pragma once

#include "setup/model_files.h"
#include "setup/resources.h"

namespace pintpot {

/// merge, convert and quantize: it writes a whole model from its tensors' recipes. See Model::convert().
std::unique_ptr<Job> make_convert_job(ModelFiles& files, const RewriteOptions& options, const Resources& resources);

}  // namespace pintpot
