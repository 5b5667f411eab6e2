#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/tensor.h"
#include "graph/graph.h"
#include "graph/precision.h"

// What is trained, and the passes that turn a model's graph into the graphs that train it.
namespace pintpot {

enum class Objective {
  /// The sum of -log p over the targets.
  kSft,
  /// -log sigmoid(chosen - rejected) for each pair. A new module "score" [1, width] takes the head's place, and is
  /// trained whole without being asked for.
  kReward,
  /// The same, of beta * (log p - the reference's log p). The reference is the graph as it was given.
  kDpo,
};

/// A module of the model that has a weight.
struct Module {
  enum class Kind { kLinear, kEmbedding, kOther };
  /// As in the checkpoint, such as "model.layers.0.self_attn.q_proj".
  std::string name;
  Kind kind;
  /// The one that gives the logits, which peft's "all-linear" leaves out.
  bool is_head;
  WeightId weight;
  /// Whether its weight's rows can be looked up, and no frozen adapter adds to its result.
  bool has_plain_rows;
};

/// In the order of use.
std::vector<Module> list_modules(const Graph& graph);

/// y += scale * B A dropout(x), on a linear module or, with no dropout, on an embedding.
struct LoraTarget {
  std::string module;
  size_t rank;
  float scale;
  float dropout = 0;
};

/// peft's trainable tokens: these rows of an embedding or of the head are trained whole.
struct TokenRowsTarget {
  /// One, or the embedding and then a head that is tied to it.
  std::vector<std::string> modules;
  std::vector<int32_t> tokens;
};

struct Tuning {
  Objective objective = Objective::kSft;
  float beta = 0.1F;
  std::vector<LoraTarget> lora;
  /// peft's modules_to_save, by their full names. Each trains its own f32 copy of its weight and bias, tied or not.
  std::vector<std::string> whole_modules;
  std::vector<TokenRowsTarget> token_rows;
  /// Whether the dropout that the family declares is applied.
  bool base_dropout = false;
  /// nn.Embedding's padding_idx: a token whose embedding, or column of LoRA's A, gets no gradient.
  std::optional<int32_t> padding_token;
};

/// A tensor that is trained, in f32.
struct Parameter {
  /// kTokenRows is kept as its difference from the base's rows, which lets the base's matrices be used as they are.
  enum class Role { kLoraA, kLoraB, kEmbeddingA, kEmbeddingB, kTokenRows, kWhole, kNewHead };
  /// As peft saves it, less "base_model.model.": "<module>.lora_A.weight", "<module>.lora_embedding_B", "score.weight".
  std::string name;
  Shape shape;
  Role role;
  /// False for biases and norms.
  bool decays = true;
  /// For kWhole and kNewHead, the weight that it stands in for. For kTokenRows, the one that has the rows.
  WeightId weight = 0;
  /// For kTokenRows: the rows, and the weight of the head that shares them, or else `weight`.
  std::vector<int32_t> tokens;
  WeightId tied_weight = 0;

  /// B is kept as [rank, outputs].
  bool is_transposed() const { return role == Role::kLoraB || role == Role::kEmbeddingB; }
  size_t elements() const { return shape[0] * (shape.size() > 1 ? shape[1] : 1); }
};

struct TrainingGraph {
  Tuning tuning;
  /// The forward pass with no parameters, which is DPO's reference.
  Graph graph;
  std::vector<Parameter> parameters;
  /// The forward pass with parameters; and the same with dropout and a backward pass. A mixture of experts has very
  /// many weights, so these two hold no list of their own: their WeightIds are those of `graph`.
  Graph evaluation, training;

  bool needs_reference() const { return tuning.objective == Objective::kDpo; }
};

/// `graph` ends in logits and holds the frozen adapters, with no other pass applied.
/// Throws InputError for a module that cannot be trained so, or an op with no gradient.
TrainingGraph make_training_graph(Graph graph, Tuning tuning, const Precision& precision);

/// Makes an inference graph of the same model use the parameters as they are being trained. It comes after
/// assign_types().
void add_parameters(Graph& graph, const Tuning& tuning);

}  // namespace pintpot
