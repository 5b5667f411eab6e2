#include "models/score_head.h"

#include "util/json.h"

namespace pintpot {
namespace {

bool has_score_head(const Config& config, const TensorMap& tensors) {
  const auto classes = config.get<std::vector<std::string>>("architectures", {});
  return tensors.contains(kScoreWeight) && classes.size() == 1 && classes[0].ends_with("ForSequenceClassification");
}

Architecture describe_with_score_head(const Family& family, const Config& config, TensorMap tensors,
                                      const std::string& source) {
  const StoredTensor score = tensors.extract(kScoreWeight).mapped();
  // A tied head needs no tensor, so the family can build its usual graph, whose end is then replaced.
  Json tied = config.json();
  tied["tie_word_embeddings"] = true;
  if (tied.contains("text_config")) tied["text_config"]["tie_word_embeddings"] = true;
  Architecture model = family.describe(Config(std::move(tied), config.source()), tensors, source);

  Graph& graph = model.graph;
  const ValueId x = graph.head()->inputs.front();
  const Shape expected = {1, graph.values[x].width};
  if (score.shape != expected || !is_plain_float(score.dtype)) {
    throw InputError("{}: {} is {} {}, but only a reward model's head of {} floats is supported", source, kScoreWeight,
                     dtype_name(score.dtype), format_shape(score.shape), format_shape(expected));
  }
  graph.weights.push_back({score.as_matrix(), kScoreWeight});
  // As in transformers, a classifier's scores are called logits.
  graph.keep_only(kLogits, graph.add({op::Linear{}, {x}, 1, graph.weights.size() - 1, "score"}));
  model.facts.gives_reward = true;
  return model;
}

}  // namespace

Architecture describe_model(const Family& family, const Config& config, const TensorMap& tensors,
                            const std::string& source) {
  return has_score_head(config, tensors) ? describe_with_score_head(family, config, tensors, source)
                                         : family.describe(config, tensors, source);
}

}  // namespace pintpot
