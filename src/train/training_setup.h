#pragma once

#include "setup/weights/job_weights.h"
#include "train/example_maker.h"
#include "train/new_adapter.h"

namespace pintpot {

/// What a training job continues from. While this object lives, the model uses the tokenizer, templates and tune record
/// of --init-adapter, and the tokenizing rules of the checkpoint format that a resumed run began with.
class StartingPoint {
 public:
  StartingPoint(ModelFiles& files, const TrainingOptions& options, Ranks& ranks);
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

/// What training and previewing share: the options, the model, the new adapter and the way from rows to examples.
struct TrainingSetup {
  TrainingSetup(ModelFiles& model_files, TrainingOptions training, InferenceOptions prompting, Resources own_resources);

  /// Call it once all rows are read. It chooses the tokens to train, and makes the adapter carry all that later jobs
  /// need in order to prompt it as it was trained. Returns the record of that.
  TuneRecord apply_findings(const RowFormat& format, bool has_unread_rows);
  /// The hashes of the weights that the run starts from, for its identity. It reads them all.
  Json hash_weights() const;

  ModelFiles& files;
  const TrainingOptions options;
  const InferenceOptions inference;
  const Resources resources;
  TrainingSettings settings;
  const StartingPoint start;
  JobWeights weights;
  Architecture model;
  NewAdapter adapter;
  RowEncoder encoder;
  TaughtTokens taught;
  ExampleMaker maker;

 private:
  size_t context() const;
  std::vector<TokenId> tokens_to_train(const TaughtTokens::Findings& findings, bool has_unread_rows) const;
};

}  // namespace pintpot
