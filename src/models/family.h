#pragma once

#include "checkpoint/adapter/orientation.h"
#include "checkpoint/config.h"
#include "checkpoint/gguf/architecture.h"
#include "graph/builder.h"
#include "models/spellings.h"
#include "text/family_facts.h"

namespace pintpot {

/// What a job needs to know of a model besides its graph.
struct ModelFacts {
  size_t vocabulary;
  /// The positions that the model was made for.
  size_t context;
  /// The most that a user may ask for, which is more where positions are scaled.
  size_t longest_context;
  /// Where an answer ends if no length is set, for a model whose context is far beyond what it was trained on.
  size_t usual_length = SIZE_MAX;

  /// Whether the graph ends in a reward model's score, not in logits.
  bool gives_reward = false;

  /// Set for an encoder-decoder.
  std::optional<int32_t> decoder_start;
  /// What the decoder is given in place of a label that is ignored.
  int32_t padding = 0;
  /// Whether transformers leaves that token out when it counts positions. We never pad, so we refuse it.
  bool padding_shifts_positions = false;

  /// A text encoder's positions count up from just after this id. The token with this id takes it as its position.
  int32_t position_padding = -1;

  /// A detector's encoder reads the image's pixels after this many halvings, and its decoder the tokens from 0 to the
  /// context. Each of those gives logits: of the labels, of no object, and of a box's centre and size.
  size_t source_halvings = 0;
  std::vector<std::string> labels;

  /// A decoder's text settings, with its family's defaults filled in.
  Config settings;
};

struct Architecture {
  /// From tokens to logits.
  Graph graph;
  ModelFacts facts;
};

/// What a model is for, which decides the jobs that run it.
enum class ModelKind { kLanguageModel, kTextEncoder, kDetector };

/// A text encoder's inputs besides its tokens, and its output.
constexpr std::string_view kTokenTypes = "token_type_ids";
constexpr std::string_view kPositions = "position_ids";
constexpr std::string_view kHiddenStates = "last_hidden_state";

constexpr const char* kScoreWeight = "score.weight";

/// Everything that pintpot knows about a model type. A family's file declares it, and registry.h lists that file.
/// The defaults are Llama's. The layers below take these facts as plain data, and name no model type.
struct Family {
  /// Values of config.json's `model_type`. A trailing `*` matches every type with that prefix that has no entry.
  std::vector<std::string_view> model_types;
  /// Adds the graph's nodes under `root`. It is null for a model type that can be merged and converted, but not run.
  ModelFacts (*build)(const Config& config, const Scope& root) = nullptr;
  ModelKind kind = ModelKind::kLanguageModel;

  TokenizerFacts tokenizer;
  ChatFacts chat;
  ModuleFacts modules;
  OlderSpellings older_spellings;
  /// Its name is empty if GGUF cannot hold the model.
  gguf::Architecture gguf;

  /// Builds the graph. That of a reward model, which has a `score` head, ends in each token's score. Throws InputError
  /// for a setting that is not implemented, or for tensors that disagree with `config`.
  Architecture describe(const Config& config, const TensorMap& tensors, const std::string& source) const;
};

using Families = std::vector<Family>;

/// All registered families.
const Families& families();

/// Returns a family that has only defaults if the model type is unknown.
const Family& family_of(std::string_view model_type);
const Family& family_of(const Config& config);

/// The family that runs this model. Throws InputError if there is none, or if it is not of the `wanted` kind.
const Family& find_family(const Config& config, std::optional<ModelKind> wanted = ModelKind::kLanguageModel);

/// The lookup that Tokenizer::load() takes.
inline const TokenizerFacts& tokenizer_facts(std::string_view model_type) { return family_of(model_type).tokenizer; }

/// The architectures that are read from GGUF files.
gguf::Architectures gguf_architectures();

/// The architecture that this model is written as. Throws InputError if it has none.
const gguf::Architecture& find_gguf_architecture(const Config& config);

}  // namespace pintpot
