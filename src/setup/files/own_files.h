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

// What a run hides while it is half done: the finished adapter, an old checkpoint, and the log as it is restored.
constexpr const char* kPublishingFolder = ".results.partial";
constexpr const char* kDiscardedFolder = ".old.partial";
constexpr const char* kRestoredLogFile = ".log.partial";
/// Those of them in a run's folder, and its unfinished checkpoints, sorted.
FileList run_leftovers_in(const Path& folder);

// Whether a file of this name, or with a final `/` a subfolder, may be part of one.
bool is_name_in_a_model(const std::string& name);
bool is_name_in_a_run(const std::string& name);
bool is_name_in_a_checkpoint(const std::string& name);
/// The names that a run may need, its hidden ones included.
bool may_a_run_write(const std::string& name);

/// Whether it is STEM.gguf, or a part of that.
bool is_gguf_named(const std::string& stem, const std::string& name);

/// Those that pintpot saved, oldest first.
std::vector<Path> checkpoints_in(const Path& folder);
bool has_training_log(const Path& folder);
/// Whether it holds a whole model in transformers' layout.
bool has_model(const Path& folder);

/// The adapter at the end of a run, with its plot and its card.
FileList published_files_in(const Path& folder);
/// Nothing unless the folder is a checkpoint of pintpot's.
FileList checkpoint_files_in(const Path& folder);
/// Both of those, the log, and what a kill has left.
FileList run_files_in(const Path& folder);
/// STEM.gguf or its parts, and the Modelfile.
FileList gguf_files_in(const Path& folder, const std::string& stem, const std::string& modelfile);
/// Those of a run, and of a model in any format that a job writes.
FileList output_files_in(const Path& folder);

/// Those of a repository's files that loaders would read in place of the `written` ones, or with them.
FileList outdated_files(const FileList& present, const FileList& written);

}  // namespace pintpot
