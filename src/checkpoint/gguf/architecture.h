// Maps between GGUF's names and transformers'. Reading and writing use the same tables.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"

namespace pintpot::gguf {

/// A module or a setting. A module's `{}` stands for the layer.
struct Names {
  std::string_view gguf;
  std::string_view transformers;
};

/// Whether a model obeys a `sliding_window` that its config sets, given `use_sliding_window`.
enum class Window { kIgnored, kOnUnlessDisabled, kOffUnlessEnabled };

/// Ollama's converter leaves out settings that its engine knows, states some wrongly, and stores no chat template.
struct OllamaFiles {
  bool (*recognize)(const Config& values) = nullptr;
  void (*complete)(const Config& given, nlohmann::ordered_json& values) = nullptr;
  /// Used if the vocabulary has the first of the architecture's `turn_tokens`.
  std::string_view chat_template;
};

/// How llama.cpp stores and runs a family. Each family declares its own, in src/models.
struct Architecture {
  /// The value of general.architecture.
  std::string_view name;
  /// transformers' class for a file of this architecture. It is empty if such files are read as another family.
  std::string_view model_class;
  /// These override the usual module names, which are Llama's.
  std::vector<Names> modules;
  /// These add to usual_settings().
  std::vector<Names> settings;
  /// A JSON object of the config.json settings that llama.cpp hard-codes, and a function that adds those it derives.
  std::string_view implied = R"({"hidden_act": "silu"})";
  void (*imply_more)(const Config& config, nlohmann::ordered_json& settings) = nullptr;
  /// A JSON object of the settings that llama.cpp assumes where a file has no key.
  std::string_view file_defaults = "{}";
  /// The RoPE scalings that llama.cpp implements for it.
  std::vector<std::string_view> rope_types = {"linear", "yarn"};
  /// If not 0, llama.cpp gives every n-th layer full attention and the others a sliding window. If 0, it has no window.
  size_t window_period = 0;
  Window window = Window::kOnUnlessDisabled;
  /// llama.cpp rotates adjacent pairs, so the rows of q and k are permuted.
  bool interleaves = false;
  /// transformers multiplies by 1 + w, and GGUF stores the sum.
  bool adds_one_to_norms = false;
  bool always_ties_head = false;

  /// The default of tokenizer.ggml.add_space_prefix.
  bool adds_space_prefix = true;
  /// Control tokens that some files wrongly mark as normal.
  std::vector<std::string_view> turn_tokens;
  /// If not empty, all other added tokens of a SentencePiece vocabulary have `rstrip`, for which GGUF has no key.
  std::vector<std::string_view> rstrips_all_tokens_but;
  OllamaFiles ollama;

  bool is_from_ollama(const Config& values) const { return ollama.recognize != nullptr && ollama.recognize(values); }

  /// Returns nothing for a tensor that the architecture lacks.
  std::optional<std::string> to_transformers(std::string_view tensor) const;
  std::optional<std::string> to_gguf(std::string_view tensor) const;

  // `tensor` is a GGUF name.
  bool is_interleaved(std::string_view tensor) const;
  bool has_one_added(std::string_view tensor) const;
};

struct ReadableArchitecture {
  /// The `model_type` that a file of this architecture is read as.
  std::string_view model_type;
  const Architecture* architecture;
};
using Architectures = std::vector<ReadableArchitecture>;

/// Finds the architecture that a file's header names. Throws InputError, listing the `known` ones.
ReadableArchitecture architecture_of_file(const Config& values, const Architectures& known);

/// The settings that every architecture has. Their GGUF keys follow the architecture's name and a dot.
std::span<const Names> usual_settings();
/// Whether a setting is stored as a float, rather than as a count.
bool is_real_setting(std::string_view gguf_key);
/// Maps the keys after "rope.scaling." to those of rope_scaling.
std::span<const Names> rope_scaling_settings();
/// Maps full GGUF keys to those of generation_config.json.
std::span<const Names> sampling_settings();
/// Maps the GGUF keys of token ids to the token roles of tokenizer_config.json.
std::span<const Names> token_roles();

}  // namespace pintpot::gguf
