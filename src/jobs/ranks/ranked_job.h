#pragma once

#include "pintpot/job.h"
#include "runtime/distributed/ranks.h"
#include "setup/model_files.h"

namespace pintpot {

/// Makes one rank's part of a job, with that rank's resources.
using PartMaker = FunctionRef<std::unique_ptr<Job>(Ranks& ranks, const ResourceOptions& own)>;

/// The job that the parts of all ranks make up, or for a process alone its one part. A part is made, planned and run
/// inside Ranks::together(), with `files` knowing the ranks. `kind` names the job, which must be the same on all.
std::unique_ptr<Job> job_over_ranks(std::string_view kind, ModelFiles& files, const ResourceOptions& resources,
                                    PartMaker make);

}  // namespace pintpot
