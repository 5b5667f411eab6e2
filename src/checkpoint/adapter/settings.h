#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/repository.h"
#include "text/tokenizer/pattern.h"

namespace pintpot {

constexpr const char* kAdapterConfigFile = "adapter_config.json";
/// What peft puts before a tensor's name.
constexpr std::string_view kPeftPrefix = "base_model.model.";

/// Throws InputError if there is none.
Config read_adapter_config(Repository& repository);
/// The base model's revision that adapter_config.json asks for, if any.
std::optional<std::string> base_revision_of(const Config& settings);

/// The settings in adapter_config.json that affect the result.
class AdapterSettings {
 public:
  /// Throws InputError for a variant that is not implemented, or one that was trained over altered weights.
  explicit AdapterSettings(Config config);

  const Config& config() const { return config_; }

  // `module` is a name as peft saw it, such as "model.layers.0.mlp.up_proj".
  uint64_t rank(std::string_view module) const;
  float scale(std::string_view module) const;
  /// Whether modules_to_save covers the module or one of its parents.
  bool saves_whole(std::string_view module) const;
  /// The rows that the module's trainable tokens stand for.
  std::vector<int64_t> token_rows(std::string_view module) const;
  /// The names of the module's own parameters that target_parameters can mean.
  std::vector<std::string> targeted_parameters(const std::string& module) const;

  /// Whether peft assumed that every stack of experts is [experts, in, out]. Empty if its version does not settle that.
  std::optional<bool> stacks_are_input_major() const;

  uint64_t memory_bytes() const { return memory_bytes_; }

 private:
  struct Override {
    tokenizing::Pattern pattern;
    double value;
  };

  std::vector<Override> read_overrides(const char* key, bool is_count);
  static double look_up(const std::vector<Override>& overrides, std::string_view module, double fallback);

  Config config_;
  uint64_t memory_bytes_;
  std::vector<Override> ranks_;
  std::vector<Override> alphas_;
};

}  // namespace pintpot
