#pragma once

#include <memory>
#include <optional>
#include <string>

#include "pintpot/job.h"
#include "pintpot/options.h"

namespace pintpot {

/// What a job writes. A repository holds one kind, since loaders would apply an adapter to a model that lay beside it.
enum class Upload { kModel, kAdapter };

/// `job`, and then the push of the files that it wrote at `folder` to the Hub, if the options ask for one. The token is
/// checked and the repository made before the job runs. That takes a Python with huggingface_hub, in a process of its
/// own: `python`, or else the one that pintpot is installed in, or else the first on PATH.
std::unique_ptr<Job> with_upload(std::unique_ptr<Job> job, Upload kind, const UploadOptions& options,
                                 const std::string& folder, const std::optional<std::string>& python = std::nullopt);

}  // namespace pintpot
