#pragma once

#include "checkpoint/config.h"
#include "graph/builder.h"

namespace pintpot {

/// What a job needs to know of a model besides its graph.
struct ModelFacts {
  size_t vocabulary;
  /// The positions that the model was made for.
  size_t context;
  /// The most that a user may ask for, which is more where positions are scaled.
  size_t longest_context;
};

struct Architecture {
  /// From tokens to logits.
  Graph graph;
  ModelFacts facts;
};

struct Family {
  std::string_view model_type;
  ModelFacts (*build)(const Config&, const Scope&);

  /// Throws InputError for a setting that is not implemented, or tensors that disagree with `config`.
  Architecture describe(const Config& config, const TensorMap& tensors, const std::string& source) const;
};

/// Throws InputError, listing the known ones.
const Family& find_family(const Config& config);

// The families. Each adds its nodes under `root`, the logits last.
ModelFacts llama(const Config& config, const Scope& root);
ModelFacts mistral(const Config& config, const Scope& root);

}  // namespace pintpot
