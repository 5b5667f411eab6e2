#pragma once

#include <optional>
#include <string>

#include "checkpoint/config.h"
#include "checkpoint/recipe.h"
#include "checkpoint/repository.h"
#include "pintpot/options.h"

namespace pintpot {

/// A separate file, since peft warns about unknown keys in adapter_config.json.
constexpr const char* kTuneRecordFile = "pintpot_config.json";

/// The text that a prompt template puts around a user's words.
struct PromptFrame {
  std::string before;
  std::string after;

  size_t size() const { return before.size() + after.size(); }
  /// Text that has the frame already is left as it is.
  std::string around(const std::string& text) const;
};

/// The options that a model was tuned with, which later jobs take as their defaults. Stop tokens and the chat template
/// are kept in the files that transformers reads.
struct TuneRecord {
  TuneRecord() = default;
  /// Throws InputError.
  explicit TuneRecord(const Config& stored);
  /// Nothing if the repository has no kTuneRecordFile.
  static std::optional<TuneRecord> of(Repository& repository);

  /// The quantization of the base that the adapter was trained on.
  std::optional<std::string> quantize;
  /// For a merged float model: the encodings of the quantized base, such as "nf4". Its weights lie close to those
  /// quantization grids.
  std::vector<std::string> merged_over;
  std::optional<std::string> system;
  /// Templates over a data set's columns, as --prompt and --completion take them.
  std::optional<std::string> prompt;
  std::optional<std::string> completion;
  /// The text that ends an answer, where the chat template has no token for that. transformers' generate() would
  /// fail if generation_config.json held it, unless given the tokenizer.
  std::optional<std::string> stop;
  /// Whether the model was trained without the chat template.
  bool raw = false;
  std::optional<std::string> chat_template_kwargs;
  std::optional<std::string> src_lang;
  std::optional<std::string> tgt_lang;

  /// What `prompt` does to a user's message. Nothing unless it has exactly one column.
  std::optional<PromptFrame> frame() const;
  /// Only the prompt and answer settings, which do not depend on how the weights are stored.
  TuneRecord for_merged_model() const;
  /// The same, plus `merged_over` for these tensors when they are written as plain floats.
  TuneRecord for_plain_model(const RecipeMap& tensors) const;
  /// Whether the recipe adds an update to weights that were quantized with `encoding`.
  bool is_near_grid(std::string_view encoding, const Recipe& recipe) const;
  /// The settings that still apply to a job with these options.
  TuneRecord followed_by(const InferenceOptions& options) const;

  bool operator==(const TuneRecord&) const = default;
  bool is_empty() const { return *this == TuneRecord(); }
  /// The contents of kTuneRecordFile.
  std::string text() const;
  /// An object of the options that are set.
  nlohmann::ordered_json options() const;
  uint64_t memory_bytes() const;
};

}  // namespace pintpot
