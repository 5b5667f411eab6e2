#include "train/starting_point.h"

#include "models/family.h"

#include "setup/files/own_files.h"
#include "train/run_state.h"

namespace pintpot {
namespace {

int version_of_run(const TrainingOptions& options) {
  const std::vector<Path> checkpoints = options.resume ? checkpoints_in(options.output_dir) : std::vector<Path>();
  return checkpoints.empty() ? kCheckpointVersion : version_of(checkpoints.back());
}

}  // namespace

StartingPoint::StartingPoint(ModelFiles& files, const TrainingOptions& options)
    : files_(files), version_(files.ranks().from_first(files.ranks().is_first() ? version_of_run(options) : 0)) {
  if (options.init_adapter) adapter_ = locate(*options.init_adapter, {}, gguf_architectures(), files.progress());
  if (version_ == 1) {
    files.use_token_rules(TokenRules::kFormat1);
  } else if (adapter_) {
    files.start_from(adapter_->repository);
  }
}

StartingPoint::~StartingPoint() {
  files_.use_token_rules(TokenRules::kAsTrained);
  files_.start_from(nullptr);
}

}  // namespace pintpot
