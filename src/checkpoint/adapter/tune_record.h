#pragma once

#include <optional>
#include <string>

#include "checkpoint/config.h"
#include "checkpoint/recipe.h"
#include "checkpoint/repository.h"
#include "pintpot/options.h"

namespace pintpot {

/// A file of its own, since peft warns of any key in adapter_config.json that it does not know.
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

  /// The scheme that an adapter's base was rounded to.
  std::optional<std::string> quantize;
  /// Of a whole model in plain floats: the encodings of the base that an adapter was merged into, such as "nf4". Its
  /// weights lie close to their grids.
  std::vector<std::string> merged_over;
  std::optional<std::string> system;
  /// Templates over a data set's columns, as --prompt and --completion take them.
  std::optional<std::string> prompt;
  std::optional<std::string> completion;
  /// The text that ends an answer, where the chat template has no token for that. transformers' generate() would
  /// fail if generation_config.json held it, unless given the tokenizer.
  std::optional<std::string> stop;
  /// Whether prompts were learnt without the chat template.
  bool raw = false;
  std::optional<std::string> chat_template_kwargs;
  std::optional<std::string> src_lang;
  std::optional<std::string> tgt_lang;

  /// What `prompt` does to a user's message. Nothing unless it has exactly one column.
  std::optional<PromptFrame> frame() const;
  /// The part that is about prompts and answers, which holds however the weights are stored.
  TuneRecord for_merged_model() const;
  /// That part, and the grids that the tensors lie close to if they are written in plain floats.
  TuneRecord for_plain_model(const RecipeMap& tensors) const;
  /// Whether the recipe makes weights that are an encoding's own plus an update.
  bool is_near_grid(std::string_view encoding, const Recipe& recipe) const;
  /// The part that a job with these options follows.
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
