#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/adapter/settings.h"
#include "checkpoint/checkpoint.h"

namespace pintpot {

/// A peft adapter, from its settings and headers alone. Modules have the names that peft saw, which may differ from
/// those in the base's files.
class Adapter {
 public:
  struct Factors {
    std::optional<StoredTensor> a, b;
    /// Set with lora_bias and with DoRA, respectively.
    std::optional<StoredTensor> bias, magnitudes;
    bool is_embedding = false;
  };

  struct Replacement {
    StoredTensor tensor;
    /// False for a frozen weight that was saved with the adapter, such as a resized embedding.
    bool was_trained;
  };

  /// Throws InputError for a variant that is not implemented, or tensors that disagree with the settings.
  Adapter(std::string name, const Location& location);

  const std::string& name() const { return name_; }
  const AdapterSettings& settings() const { return settings_; }
  const Checkpoint& checkpoint() const { return checkpoint_; }

  /// By module. One with several adapted parameters has a pair for each, the last parameter's first.
  const std::map<std::string, std::vector<Factors>>& factors() const { return factors_; }
  /// By tensor.
  const std::map<std::string, Replacement>& replacements() const { return replacements_; }
  /// The rows of trainable tokens, by module.
  const TensorMap& token_rows() const { return token_rows_; }

  uint64_t memory_bytes() const { return settings_.memory_bytes() + 2 * checkpoint_.memory_bytes(); }

 private:
  bool take_factor(std::string_view key, const StoredTensor& tensor);
  void take_whole(std::string key, const StoredTensor& tensor);
  void check_factors(const std::string& module, const Factors& factors) const;

  std::string name_;
  AdapterSettings settings_;
  Checkpoint checkpoint_;
  std::map<std::string, std::vector<Factors>> factors_;
  std::map<std::string, Replacement> replacements_;
  TensorMap token_rows_;
};

}  // namespace pintpot
