#pragma once

#include <span>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "os/file_appender.h"
#include "runtime/trainer.h"

// Moves parameters and moments to and from files, a block at a time.
namespace pintpot {

/// A tensor in a file, and the part of a parameter that it holds.
struct ParameterEntry {
  std::string name;
  size_t parameter;
  Part part;
  /// Whether the file has the base's rows added, as peft wants those of trainable tokens.
  bool adds_base_rows = false;
};

/// The most memory that either function below takes.
uint64_t parameter_file_bytes(std::span<const Parameter> parameters);

/// Writes safetensors in f32 to an uncached file, and returns the file's size. Throws Error for a number that is not
/// finite.
uint64_t write_parameters(Trainer& trainer, std::span<const Parameter> parameters,
                          const std::vector<ParameterEntry>& entries, const File& file);

/// `tensor` holds plain floats, as many as the parameter has, in one of `files`.
void read_parameter(Trainer& trainer, size_t parameter, Part part, const StoredTensor& tensor,
                    std::span<const File> files);

}  // namespace pintpot
