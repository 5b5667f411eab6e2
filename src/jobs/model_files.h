#pragma once

#include <optional>

#include "checkpoint/checkpoint.h"
#include "checkpoint/config.h"
#include "pintpot/options.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace pintpot {

/// The parts of a checkpoint, each fetched and read when a job first asks for it.
class ModelFiles {
 public:
  ModelFiles(const ModelOptions& options, Progress& progress);

  const std::string& name() const { return name_; }
  Progress& progress() const { return progress_; }
  Repository& repository() const { return *location_.repository; }

  const Config& config();
  /// generation_config.json, or config.json, where older checkpoints keep the same keys.
  Config generation_config();
  const Checkpoint& checkpoint();
  /// Null if there is none.
  Tokenizer* tokenizer();
  std::optional<ChatTemplate> chat_template(const std::optional<std::string>& replacement);

  /// The files that the tensors point into, downloaded first if need be.
  std::vector<File> open_weights(const std::optional<std::string>& scratch);
  /// Gives back the difference between peak_bytes() and held_bytes().
  void end_setup();

  /// The program and the parts read so far: what they keep, and the most that they took.
  uint64_t held_bytes() const;
  uint64_t peak_bytes() const;

 private:
  std::string name_;
  Progress& progress_;
  uint64_t program_bytes_;
  Location location_;
  std::optional<Config> config_;
  std::optional<Checkpoint> checkpoint_;
  std::optional<Tokenizer> tokenizer_;
};

}  // namespace pintpot
