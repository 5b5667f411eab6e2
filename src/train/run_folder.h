#pragma once

#include <optional>

#include "checkpoint/adapter/tune_record.h"
#include "os/output_folder.h"
#include "pintpot/options.h"
#include "pintpot/progress.h"
#include "setup/files/job_files.h"
#include "util/function_ref.h"

namespace pintpot {

/// The folder of a training run: a growing log, checkpoints that each appear whole, and at last the adapter.
/// A folder that is being overwritten stays as it was until there is something to save. Files that are no part of a run
/// or a model stay for good.
class RunFolder {
 public:
  using Filler = FunctionRef<void(const OutputFolder&)>;

  /// Changes nothing yet. Throws InputError if the folder may not be used.
  RunFolder(const TrainingOptions& options, const JobFiles& files);

  /// The latest checkpoint, if the run is being resumed.
  std::optional<Path> resumed_checkpoint() const;

  /// Locks the folder and restores the log to that checkpoint. Throws InputError if the folder cannot be written,
  /// belongs to another job, or has no room for `bytes` of checkpoints and results.
  void begin(uint64_t bytes);
  void log(std::string_view line);
  Path log_path() const { return current() / kLogFile; }

  /// Adds the log to what `fill` writes, and then removes all but the latest `kept` checkpoints.
  Path save_checkpoint(size_t step, size_t kept, Filler fill);
  /// Puts what `fill` writes in the folder itself, the adapter's settings last, with `card` unless the user has a
  /// README.md there. Returns the names of those files and the log.
  FileList publish(Filler fill, const std::string& card, Progress& progress);

 private:
  Path current() const { return is_in_place_ ? path_ : replacement_.path_for(""); }
  void put_in_place();
  void check_checkpoints_places() const;
  void remove_checkpoint(const Path& checkpoint) const;

  Path path_;
  bool resumes_;
  bool is_in_place_ = false;
  OutputFolder replacement_;
  /// The file modes of the run that is replaced or resumed. They outlast its files, which go with the first checkpoint.
  KeptModes modes_;
  /// The results that a resumed run found at its start. Files that appear later are the user's, whatever their names.
  FileList published_;
  std::optional<File> log_;
};

/// An SVG of the training and evaluation losses in a log. Of a long log it draws the means of runs of steps.
std::string plot_losses(const Path& log, size_t total_steps);

/// The README.md of a trained adapter: how to load it over its `frozen` adapters, and a table of `facts`.
std::string model_card(const Config& adapter_config, const TuneRecord& record, std::span<const int32_t> stop_tokens,
                       size_t frozen, const Json& facts);

}  // namespace pintpot
