#pragma once

#include <deque>

#include "setup/weights/job_weights.h"

namespace pintpot {

/// A job's weights, and beside them adapters that only some of its rows use. Each is read as `--adapter` would read it,
/// with its own tokenizer and settings, but only the weights that it changes join the graph.
class AdapterWeights {
 public:
  AdapterWeights(ModelFiles& files, std::span<const ModelOptions> adapters);

  /// Adapter id 0 is the model with none of these adapters.
  ModelFiles& files_of(size_t adapter_id) { return adapter_id == 0 ? files_ : extras_[adapter_id - 1].files; }

  // As for JobWeights, for all adapters together.
  Architecture describe(ModelKind kind);
  std::vector<File> open(const Resources& resources, uint64_t spare_bytes);
  uint64_t file_bytes() const;
  uint64_t missing_bytes() const;
  void reserve(Ledger& ledger) const;

 private:
  struct Extra {
    Extra(const ModelOptions& options, Progress& progress)
        : name(options.adapter.back()), files(options, progress), weights(files) {}

    std::string name;
    ModelFiles files;
    JobWeights weights;
    /// Which of its files the graph reads.
    std::vector<uint32_t> own_files;
    /// Those of its own rounded base, if that differs from the model's, and their copies that name the joint files.
    std::vector<std::pair<std::shared_ptr<const Encoding>, std::shared_ptr<Encoding>>> encodings;
  };

  ModelFiles& files_;
  JobWeights common_;
  /// How many of its files the graph reads, before those of the extras.
  uint32_t common_files_ = 0;
  std::deque<Extra> extras_;
};

}  // namespace pintpot
