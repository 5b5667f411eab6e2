#pragma once

#include <optional>

#include "models/family.h"
#include "os/output_folder.h"
#include "setup/model_files.h"
#include "train/parameter_files.h"
#include "train/peft_view.h"
#include "train/settings.h"

namespace pintpot {

constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

/// The adapter that a job trains: what it targets, where it starts from, and how peft wants it saved.
class NewAdapter {
 public:
  /// `initial` is where --init-adapter is. Throws InputError for a target that matches nothing, or an --init-adapter
  /// that does not fit.
  NewAdapter(ModelFiles& files, const Architecture& model, const std::optional<Location>& initial,
             const TrainingOptions& options, const TrainingSettings& settings);

  /// Trains the rows of the tokens that the options or --init-adapter name, or else of `untrained` where that can be
  /// done. Call it once, before tuning(). Throws InputError.
  void choose_token_rows(const Architecture& model, const std::vector<int32_t>& untrained);

  const Tuning& tuning() const { return tuning_; }
  /// What adapter_config.json will hold.
  const Config& config() const { return config_; }
  /// Null if there is none.
  const Adapter* initial() const { return initial_ ? &*initial_ : nullptr; }

  /// Throws InputError unless --init-adapter has every parameter in its shape, and nothing else.
  void check_initial(std::span<const Parameter> parameters) const;
  void initialize(Trainer& trainer, std::span<const Parameter> parameters,
                  const std::optional<std::string>& scratch) const;

  /// Makes the adapter carry a file, in place of any of that name that it would copy.
  void set_file(const std::string& name, std::string text) { texts_[name] = std::move(text); }
  /// Makes it carry the model's generation settings, with these tokens among those that end an answer.
  void add_stop_tokens(const std::vector<TokenId>& taught);
  /// All that end an answer, if those may differ from the base's.
  const std::vector<TokenId>& stop_tokens() const { return stop_tokens_; }
  /// Downloads what write() copies, and returns its size.
  uint64_t fetch_side_files();
  /// The weights, the settings, the tokenizer and the frozen adapters. Returns the weights' size.
  uint64_t write(Trainer& trainer, std::span<const Parameter> parameters, const OutputFolder& folder) const;

  void reserve(Ledger& ledger) const;
  /// The files on this machine that it starts from.
  std::vector<Path> local_paths() const;

 private:
  Json fresh_config(const std::vector<Module>& modules) const;
  Json initial_config(const std::vector<Module>& modules) const;
  void check_frozen_beneath(const Location& location) const;
  /// The modules that --target-modules means, by peft's names.
  std::vector<std::string> chosen_targets(const std::vector<Module>& modules) const;
  /// Those that --init-adapter has factors for.
  std::vector<std::string> initial_targets(const std::vector<Module>& modules) const;
  /// Nothing if --trainable-token-indices is not given.
  std::optional<std::vector<int32_t>> given_tokens(size_t vocabulary) const;
  std::vector<int32_t> initial_tokens(const Module& module, size_t vocabulary) const;
  bool can_train_rows_of(const Module& module) const;
  /// By the canonical names of the parameters that they are for.
  TensorMap initial_tensors() const;

  ModelFiles& files_;
  const TrainingOptions& options_;
  const TrainingSettings& settings_;
  const PeftView view_;
  const bool has_encoder_;
  const bool base_gives_reward_;
  std::optional<Adapter> initial_;
  Config config_;
  Tuning tuning_;
  std::vector<TokenId> stop_tokens_;
  /// Files to copy, and files to write, by their names in the folder.
  std::map<std::string, Path> copies_;
  std::map<std::string, std::string> texts_;
};

}  // namespace pintpot
