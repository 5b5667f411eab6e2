#pragma once

#include <optional>
#include <string>

#include "models/family.h"

namespace pintpot {

/// How transformers lays a model out in memory. That is what peft sees, and it differs from some checkpoints' files.
class PeftView {
 public:
  explicit PeftView(const Config& config);

  /// peft's name for a module or a tensor, given its name in the checkpoint.
  std::string name_of(const std::string& stored) const;
  /// Whether its layers are Conv1D, which peft must be told.
  bool is_input_major() const { return modules_.has_conv1d; }
  /// Whether it has modules that pintpot does not run, which a short name might match.
  bool has_other_towers() const { return has_other_towers_; }
  /// The embedding's padding_idx.
  std::optional<int32_t> padding_token() const { return padding_token_; }

 private:
  ModuleFacts modules_;
  bool has_other_towers_;
  std::optional<int32_t> padding_token_;
};

}  // namespace pintpot
