#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/repository.h"
#include "checkpoint/tensor.h"

namespace pintpot {

/// A check of a small tensor's contents, which runs once the files are open.
struct ContentCheck {
  std::string name;
  StoredTensor tensor;
  /// Given its bytes, throws InputError for what is wrong with them.
  std::function<void(std::string_view)> check;
};

/// How a Hugging Face checkpoint is quantized.
struct Quantization {
  /// As quant_method spells it. Empty if the checkpoint is not quantized.
  std::string method;
  /// Whether its settings also ask for quantized activations, which pintpot ignores.
  bool rounds_activations = false;
  std::vector<ContentCheck> checks;
  /// The heap that this and the encodings hold, or take to be made and checked.
  uint64_t memory_bytes = 0;

  /// Runs the checks on the checkpoint's open files. Throws InputError.
  void check(const Repository& repository, std::span<const File> files) const;
};

/// The files in which quantizers keep settings beside config.json.
constexpr auto kQuantizationFiles = std::to_array<const char*>(
    {"quantize_config.json", "quant_config.json", "quantization_config.json", "hf_quant_config.json"});

/// Replaces the tensors of each quantized module with one that has an encoding. `files` names the files that the
/// tensors lie in; only a few small ones are read. Throws InputError, also for a packing that it cannot decode.
Quantization fold_quantized(Repository& repository, std::span<const std::string> files, TensorMap& tensors);

}  // namespace pintpot
