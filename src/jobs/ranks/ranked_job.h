#pragma once

#include "setup/model_files.h"
#include "setup/resources.h"

namespace pintpot {

/// Makes one rank's part of a job, with that rank's resources.
using PartMaker = FunctionRef<std::unique_ptr<Job>(const Resources& own)>;

/// The job that the parts of all ranks make up, or for a process alone its one part. A part is made, planned and run
/// inside Ranks::together(). The `kind` of job and its `options` must be the same on all ranks.
std::unique_ptr<Job> job_over_ranks(std::string_view kind, ModelFiles& files, const ResourceOptions& resources,
                                    const Json& options, PartMaker make);

}  // namespace pintpot
