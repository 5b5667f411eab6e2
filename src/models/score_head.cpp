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

  std::vector<Node>& nodes = model.graph.nodes;
  while (!nodes.back().is_matmul()) nodes.pop_back();
  Node& head = nodes.back();
  const Shape expected = {1, nodes[head.inputs.front()].width};
  if (score.shape != expected || !is_plain_float(score.dtype)) {
    throw InputError("{}: {} is {} {}, but only a reward model's head of {} floats is supported", source, kScoreWeight,
                     dtype_name(score.dtype), format_shape(score.shape), format_shape(expected));
  }
  head.weight = model.graph.weights.size();
  head.width = 1;
  head.module = "score";
  model.graph.weights.push_back({score.as_matrix(), kScoreWeight});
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
