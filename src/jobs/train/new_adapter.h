#pragma once

#include <optional>

#include "base/output_folder.h"
#include "jobs/model_files.h"
#include "jobs/train/parameter_files.h"
#include "jobs/train/peft_view.h"
#include "jobs/train/settings.h"
#include "models/family.h"

namespace pintpot {

constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

/// The adapter that a job trains: what it targets, where it starts from, and how peft wants it saved.
class NewAdapter {
 public:
  /// Throws InputError for a target that matches nothing, or an --init-adapter that does not fit.
  NewAdapter(ModelFiles& files, const Architecture& model, const TrainingOptions& options,
             const TrainingSettings& settings);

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
  /// Downloads what write() copies, and returns its size.
  uint64_t fetch_companions();
  /// The weights, the settings, the tokenizer and the frozen adapters. Returns the weights' size.
  uint64_t write(Trainer& trainer, std::span<const Parameter> parameters, const OutputFolder& folder) const;

  uint64_t held_bytes() const;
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
  /// Files to copy, and files to write, by their names in the folder.
  std::map<std::string, Path> copies_;
  std::map<std::string, std::string> texts_;
};

}  // namespace pintpot
