#include "models/family.h"

#include <algorithm>

#include "models/registry.h"
#include "ops/linear.h"
#include "util/strings.h"

namespace pintpot {
namespace {

/// Lists the model types of the families that pass a test, for a message.
std::string model_types_where(FunctionRef<bool(const Family&)> passes) {
  std::vector<std::string_view> types;
  for (const Family& family : families()) {
    if (passes(family)) std::ranges::copy(family.model_types, std::back_inserter(types));
  }
  std::ranges::sort(types);
  return comma_list(types);
}

Architecture build_graph(const Family& family, const Config& config, const TensorMap& tensors,
                         const std::string& source) {
  GraphBuilder builder(tensors, source);
  const ModelFacts facts = family.build(config, builder.root());
  return {builder.finish(), facts};
}

bool has_score_head(const Config& config, const TensorMap& tensors) {
  const auto classes = config.get<std::vector<std::string>>("architectures", {});
  return tensors.contains(kScoreWeight) && classes.size() == 1 && classes[0].ends_with("ForSequenceClassification");
}

Architecture build_with_score_head(const Family& family, const Config& config, TensorMap tensors,
                                   const std::string& source) {
  const StoredTensor score = tensors.extract(kScoreWeight).mapped();
  // A tied head needs no tensor, so the family can build its usual graph, whose end is then replaced.
  Json tied = config.json();
  tied["tie_word_embeddings"] = true;
  if (tied.contains("text_config")) tied["text_config"]["tie_word_embeddings"] = true;
  Architecture model = build_graph(family, Config(std::move(tied), config.source()), tensors, source);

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

Architecture Family::describe(const Config& config, const TensorMap& tensors, const std::string& source) const {
  return kind == ModelKind::kLanguageModel && has_score_head(config, tensors)
             ? build_with_score_head(*this, config, tensors, source)
             : build_graph(*this, config, tensors, source);
}

const Families& families() {
  static const Families all = [] {
    Families list;
#define PINTPOT_ADD_FAMILIES(name) std::ranges::move(name##_families(), std::back_inserter(list));
    PINTPOT_FAMILY_FILES(PINTPOT_ADD_FAMILIES)
#undef PINTPOT_ADD_FAMILIES
    return list;
  }();
  return all;
}

const Family& family_of(std::string_view model_type) {
  static const Family unknown;
  const Family* found = &unknown;
  for (const Family& family : families()) {
    for (const std::string_view type : family.model_types) {
      if (type == model_type) return family;
      if (type.ends_with('*') && model_type.starts_with(type.substr(0, type.size() - 1))) found = &family;
    }
  }
  return *found;
}

const Family& family_of(const Config& config) { return family_of(config.get<std::string>("model_type", "")); }

const Family& find_family(const Config& config, std::optional<ModelKind> wanted) {
  if (!config.get("is_causal", true)) throw config.error("is_causal", "is not supported");
  const Family& family = family_of(config.get<std::string>("model_type"));
  if (family.build == nullptr) {
    throw config.error("model_type",
                       std::format("is an unknown family; pintpot runs {}. `merge` and `convert` still work on it",
                                   model_types_where([](const Family& one) { return one.build != nullptr; })));
  }
  if (!wanted || family.kind == wanted) return family;
  constexpr std::string_view kUses[] = {"is a language model, for `pintpot run`",
                                        "is a text encoder, for `pintpot embed`", "reads images, for `pintpot detect`"};
  constexpr std::string_view kNeeds[] = {"a language model", "an encoder such as BERT", "a DETR model"};
  throw config.error("model_type", std::format("{}, but this job needs {}", kUses[static_cast<size_t>(family.kind)],
                                               kNeeds[static_cast<size_t>(*wanted)]));
}

gguf::Architectures gguf_architectures() {
  gguf::Architectures readable;
  for (const Family& family : families()) {
    if (!family.gguf.model_class.empty()) readable.push_back({family.model_types.front(), &family.gguf});
  }
  return readable;
}

const gguf::Architecture& find_gguf_architecture(const Config& config) {
  const Family& family = family_of(config.get<std::string>("model_type"));
  if (!family.gguf.name.empty()) return family.gguf;
  throw config.error("model_type",
                     std::format("cannot be written as GGUF; pintpot writes {}",
                                 model_types_where([](const Family& one) { return !one.gguf.name.empty(); })));
}

}  // namespace pintpot
