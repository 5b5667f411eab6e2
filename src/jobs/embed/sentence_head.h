#pragma once

#include "pintpot/options.h"
#include "setup/model_files.h"
#include "setup/resources.h"

namespace pintpot {

/// The modules of sentence-transformers that follow the encoder: they pool a text's hidden states into one vector, and
/// may project and normalize it. A model with no modules.json gets the mean, as it does there.
class SentenceHead {
 public:
  /// Throws InputError for a module or a setting that is not implemented.
  SentenceHead(ModelFiles& files, const EmbeddingOptions& options, size_t width);

  /// Whether the tokens of a text's prefix take part in pooling.
  bool pools_prefix() const { return pools_prefix_; }
  void reserve(Ledger& ledger) const;
  /// Reads the projections' weights, unless it has them.
  void load(const Resources& resources);
  /// `states` has a row for each token of one text. The first `skipped` are left out.
  std::vector<float> apply(const Matrix& states, size_t skipped) const;

 private:
  enum class Pooling { kCls, kMax, kMean, kMeanSqrtLength, kWeightedMean, kLastToken };

  struct Dense {
    Checkpoint checkpoint;
    bool has_tanh;
    std::vector<float> weight, bias;
  };
  struct Normalize {};

  void read_pooling(const Config& config);
  void read_dense(std::shared_ptr<Repository> folder);
  std::vector<float> pool(const Matrix& states, size_t skipped) const;

  size_t width_;
  std::vector<Pooling> poolings_;
  bool pools_prefix_ = true;
  std::vector<std::variant<Dense, Normalize>> modules_;
  size_t most_dimensions_;
  bool normalizes_last_;
};

}  // namespace pintpot
