#pragma once

#include "checkpoint/recipe.h"

namespace pintpot {

/// How transformers holds a family's weights, which is what peft sees. Each family declares its own, in src/models.
struct ModuleFacts {
  /// Whether stacked experts are [experts, inputs, outputs].
  enum class Experts { kAsUsual, kInputMajor, kInputMajorUnlessQuantized };

  /// The name of the base model inside the model that has a head. Files saved from the base model lack it.
  std::string_view base_prefix = "model.";
  /// Whether the embedding has `pad_token_id` as its padding_idx.
  bool has_padding_index = true;
  /// Whether the linear layers are Conv1D, whose weights are [inputs, outputs].
  bool has_conv1d = false;
  Experts experts = Experts::kAsUsual;
  /// The name of a tied head's weight, if the embedding's name does not imply it.
  std::string_view tied_head;
  /// Whether `tie_word_embeddings` also means that the decoder's output is scaled.
  bool tie_scales_output = false;
};

/// GPT-2's layers and gpt-oss's experts are [inputs, outputs] when plain, but [outputs, inputs] when quantized. This
/// says which way round a job wants them.
enum class Orientation {
  kAsStored,
  kAsPlain,
  kAsQuantized,
  /// For a quantized model that is written, whose experts stay plain.
  kLayersAsQuantized,
};

inline bool quantizes_layers(Orientation orientation) { return orientation >= Orientation::kAsQuantized; }

/// Whether the module is one of gpt-oss's experts as Unsloth stores them, such as experts.down_projs.3.
bool is_listed_expert(std::string_view module);

/// Gives those experts, and their routers, the names that transformers loads. They must have been oriented as plain.
void stack_listed_experts(RecipeMap& tensors);

/// Whether the module has a name that transformers gives to Conv1D layers.
bool has_conv1d_name(std::string_view module);

/// The tensor's recipe before any edits.
Recipe oriented(std::string_view name, const StoredTensor& stored, const ModuleFacts& modules, Orientation orientation);

}  // namespace pintpot
