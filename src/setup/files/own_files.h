#pragma once

#include <string>

#include "os/paths.h"

// Which files in a folder are a model's or a training run's, and so may be replaced. A name alone is no proof: a
// config.json counts only beside weights, a vocab.txt only if their tokenizer has one, and a README.md only as pintpot
// wrote it.
namespace pintpot {

constexpr const char* kLogFile = "log.jsonl";
constexpr const char* kLossPlotFile = "loss.svg";
constexpr const char* kModelCardFile = "README.md";
constexpr const char* kTrainingStateFile = "training_state.json";
constexpr const char* kOptimizerFile = "optimizer.safetensors";

// The hidden names of a run's unfinished work: the final adapter, an old checkpoint, and the log as it is restored.
constexpr const char* kPublishingFolder = ".results.partial";
constexpr const char* kDiscardedFolder = ".old.partial";
constexpr const char* kRestoredLogFile = ".log.partial";
/// Lists those names in a run's folder, with its unfinished checkpoints, sorted.
FileList run_leftovers_in(const Path& folder);

// Whether a file of this name, or with a final `/` a subfolder, may be part of a model, a run or a checkpoint.
bool is_name_in_a_model(const std::string& name);
bool is_name_in_a_run(const std::string& name);
bool is_name_in_a_checkpoint(const std::string& name);
/// Whether a run may need this name. Its hidden names are included.
bool may_a_run_write(const std::string& name);

/// Whether the name is STEM.gguf, or that of one of its shards.
bool is_gguf_named(const std::string& stem, const std::string& name);

/// The checkpoints that pintpot saved, oldest first.
std::vector<Path> checkpoints_in(const Path& folder);
bool has_training_log(const Path& folder);
/// Whether the folder holds a whole model in transformers' layout.
bool has_model(const Path& folder);

/// The files of a run's final adapter, with its loss plot and model card.
FileList published_files_in(const Path& folder);
/// The files of a checkpoint. There are none unless pintpot saved it.
FileList checkpoint_files_in(const Path& folder);
/// The final adapter, the checkpoints, the log, and what a kill has left.
FileList run_files_in(const Path& folder);
/// STEM.gguf or its shards, and the Modelfile.
FileList gguf_files_in(const Path& folder, const std::string& stem, const std::string& modelfile);
/// The files of a run, and of a model in any format that a job writes.
FileList output_files_in(const Path& folder);

/// The files of a Hub repository that loaders would read in place of the `written` ones, or together with them.
FileList outdated_files(const FileList& present, const FileList& written);

}  // namespace pintpot
