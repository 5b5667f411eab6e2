#pragma once

#include <memory>
#include <optional>
#include <string>

#include "pintpot/job.h"
#include "pintpot/options.h"

namespace pintpot {

/// What a job writes. A repository holds one kind, since loaders would apply an adapter to a model that lay beside it.
enum class Upload { kModel, kAdapter };

/// Wraps `job` so that the files it writes in `folder` are then pushed to the Hub, if the options ask for that. The
/// token is checked and the repository created before the job runs. Pushing runs huggingface_hub in a Python
/// subprocess: `python` if given, else the interpreter that pintpot is installed in, else the first on PATH.
std::unique_ptr<Job> with_upload(std::unique_ptr<Job> job, Upload kind, const UploadOptions& options,
                                 const std::string& folder, const std::optional<std::string>& python = std::nullopt);

}  // namespace pintpot
