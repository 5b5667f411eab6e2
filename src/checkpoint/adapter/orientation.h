#pragma once

#include "checkpoint/config.h"
#include "checkpoint/recipe.h"

namespace pintpot {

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

/// Whether the module is transformers' Conv1D in a model of this type.
bool is_conv1d(std::string_view module, std::string_view model_type);

/// The tensor's recipe before any edits.
Recipe oriented(std::string_view name, const StoredTensor& stored, const Config& config, Orientation orientation);

}  // namespace pintpot
