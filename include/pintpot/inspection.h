#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace pintpot {

/// Describes a checkpoint from its config and tensor headers, without reading weights.
struct Inspection {
  struct Weights {
    uint64_t tensors = 0;
    uint64_t parameters = 0;
    uint64_t bytes = 0;
    uint64_t download_bytes = 0;
    /// The bytes in each type, such as "BF16".
    std::map<std::string, uint64_t> encodings;
  };

  struct Base {
    /// config.json's model_type.
    std::string family;
    std::vector<std::string> architectures;
    Weights weights;
    /// config.json's quant_method.
    std::optional<std::string> quantization;
    /// These two include the adapters' changes. They are empty if unknown.
    std::optional<uint64_t> vocabulary;
    std::optional<bool> tied;
  };

  struct Adapter {
    std::string name;
    std::string base;
    uint64_t rank = 0;
    double alpha = 0;
    /// The last parts of the adapted modules' names, such as "q_proj".
    std::vector<std::string> targets;
    /// The tensors that it replaces in full (modules_to_save).
    std::vector<std::string> replaced;
    /// peft's names for the options that are set, such as "use_dora".
    std::vector<std::string> variants;
    Weights weights;
  };

  /// Empty if an adapter's base model cannot be read.
  std::optional<Base> base;
  std::vector<Adapter> adapters;
  /// The options used in training, by their declared names. Jobs take them as defaults.
  std::vector<std::pair<std::string, std::string>> tuned_with;
  /// The tokens and texts that end an answer. A token with no spelling is shown by its id.
  std::vector<std::string> stops;
  /// Either the smallest budget for a full context, or the reason why the model can only be merged and converted.
  std::optional<uint64_t> minimum_memory_bytes;
  std::optional<std::string> cannot_run;
  /// What `minimum_memory_bytes` is for, such as "run any prompt".
  std::string usual_job;
  /// A problem would stop a job. A note would only be reported.
  std::vector<std::string> problems;
  std::vector<std::string> notes;
};

}  // namespace pintpot
