#pragma once

#include "setup/model_files.h"

namespace pintpot {

/// What a training job continues from. While this object lives, the model uses the tokenizer, templates and tune record
/// of --init-adapter, and the tokenizing rules of the checkpoint format that a resumed run began with.
class StartingPoint {
 public:
  StartingPoint(ModelFiles& files, const TrainingOptions& options);
  StartingPoint(const StartingPoint&) = delete;
  ~StartingPoint();

  /// Where --init-adapter is.
  const std::optional<Location>& adapter() const { return adapter_; }
  /// See kCheckpointVersion.
  int version() const { return version_; }

 private:
  ModelFiles& files_;
  std::optional<Location> adapter_;
  int version_;
};

}  // namespace pintpot
