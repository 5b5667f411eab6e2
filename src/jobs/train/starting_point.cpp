#include "jobs/train/starting_point.h"

#include "checkpoint/discovery.h"
#include "jobs/train/run_state.h"

namespace pintpot {
namespace {

int version_of_run(const TrainingOptions& options) {
  std::map<uint64_t, Path> checkpoints;
  if (std::error_code absent; options.resume) {
    for (const auto& entry : std::filesystem::directory_iterator(options.output_dir, absent)) {
      if (const auto step = checkpoint_step(entry.path().filename().string())) checkpoints[*step] = entry;
    }
  }
  return checkpoints.empty() ? kCheckpointVersion : version_of(checkpoints.rbegin()->second);
}

}  // namespace

StartingPoint::StartingPoint(ModelFiles& files, const TrainingOptions& options)
    : files_(files), version_(files.ranks().from_first(files.ranks().is_first() ? version_of_run(options) : 0)) {
  if (options.init_adapter) adapter_ = locate(*options.init_adapter, {}, files.progress());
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
