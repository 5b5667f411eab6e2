#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace pintpot {

/// What a checkpoint is, from its settings and headers alone.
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
    /// With the adapters applied. Nothing where it cannot be told.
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
    /// Tensors that it holds whole.
    std::vector<std::string> replaced;
    /// peft's names for the options that are set, such as "use_dora".
    std::vector<std::string> variants;
    Weights weights;
  };

  /// Nothing if an adapter's base cannot be read.
  std::optional<Base> base;
  std::vector<Adapter> adapters;
  /// The options that it was tuned with, which jobs take as their defaults, under their declared names.
  std::vector<std::pair<std::string, std::string>> tuned_with;
  /// The tokens and texts that end an answer. A token with no spelling is shown by its id.
  std::vector<std::string> stops;
  /// The smallest budget that runs any prompt of the model's context, or else why pintpot can only merge and convert
  /// it.
  std::optional<uint64_t> minimum_memory_bytes;
  std::optional<std::string> cannot_run;
  /// Then that budget is the one to detect objects.
  bool reads_images = false;
  /// What stops a job, and what a job would only mention.
  std::vector<std::string> problems;
  std::vector<std::string> notes;
};

}  // namespace pintpot
