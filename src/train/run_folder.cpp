#include "train/run_folder.h"

#include <algorithm>

#include "checkpoint/adapter/settings.h"
#include "checkpoint/discovery.h"
#include "os/paths.h"
#include "os/staging.h"
#include "pintpot/error.h"
#include "setup/files/stamp.h"

namespace pintpot {
namespace {

namespace fs = std::filesystem;

uint64_t bytes_under(const Path& folder) {
  uint64_t bytes = 0;
  for (const auto& entry : fs::recursive_directory_iterator(folder))
    bytes += entry.is_regular_file() ? entry.file_size() : 0;
  return bytes;
}

OutputRules run_rules(const TrainingOptions& options, const JobFiles& files) {
  const Path path = options.output_dir;
  files.check_output_folder(path);
  std::error_code absent;
  if (options.resume && !fs::is_directory(path, absent)) {
    throw InputError("--resume: there is no folder {} to go on from", path.string());
  }
  if (!options.resume && !options.overwrite && has_training_log(path)) {
    throw InputError(
        "{} is not empty: go on with its run with --resume, replace that run with --overwrite, or choose another "
        "folder",
        path.string());
  }
  // A kill in publish() leaves files that look like another's, until begin() has moved the rest in beside them.
  const bool is_half_published = options.resume && Staging::is_staging(path / kPublishingFolder);
  return {.path = path,
          .overwrite = options.overwrite || options.resume,
          .own_files = options.resume ? run_files_in : output_files_in,
          .writes = [=](const std::string& name) { return !is_half_published && may_a_run_write(name); },
          .keystone = kAdapterConfigFile};
}

OutputRules checkpoint_rules(const Path& path) {
  return {.path = path, .overwrite = true, .own_files = checkpoint_files_in, .keystone = kTrainingStateFile};
}

/// adapter_config.json is written last, since without it neither peft nor pintpot takes the folder for an adapter.
OutputRules results_rules(const Path& run, std::function<FileList(const Path&)> own_files) {
  return {.path = run / "results",
          .is_folder = false,
          .overwrite = true,
          .own_files = std::move(own_files),
          .keystone = kAdapterConfigFile};
}

}  // namespace

RunFolder::RunFolder(const TrainingOptions& options, const JobFiles& files)
    : path_(options.output_dir), resumes_(options.resume), replacement_(run_rules(options, files)) {
  if (resumes_ && checkpoints_in(path_).empty()) {
    const bool is_unused = names_in(path_) == run_leftovers_in(path_);
    if (!(is_unused || has_training_log(path_)) || is_taken(path_ / kAdapterConfigFile)) {
      throw InputError("--resume: {} holds no checkpoint. To train on from an adapter, use --init-adapter",
                       path_.string());
    }
  }
  check_checkpoints_places();
}

/// Checks now, rather than after hours, that nothing such as another trainer's checkpoint is in the way.
void RunFolder::check_checkpoints_places() const {
  const std::optional<Path> resumed = resumed_checkpoint();
  for (const std::string& name : names_in(path_)) {
    const std::optional<uint64_t> step = checkpoint_step(name);
    if (!step || (resumed && step <= checkpoint_step(resumed->filename().string()))) continue;
    if (!is_real_folder(path_ / name) || !mount_points_in(replacement_.folder() / name).empty()) {
      throw InputError("{} is in the way of a checkpoint: choose another folder", (path_ / name).string());
    }
    OutputRules rules = checkpoint_rules(path_ / name);
    rules.writes = is_name_in_a_checkpoint;
    const OutputFolder checked(std::move(rules));
  }
}

std::optional<Path> RunFolder::resumed_checkpoint() const {
  if (!resumes_ || checkpoints_in(path_).empty()) return std::nullopt;
  return checkpoints_in(path_).back();
}

void RunFolder::begin(uint64_t bytes) {
  replacement_.begin(0);
  is_in_place_ = resumes_;
  if (resumes_) {
    // This finishes what publish() has left half done.
    OutputFolder(results_rules(path_, published_files_in)).begin(0);
    published_ = published_files_in(path_);
    for (const std::string& name : run_leftovers_in(path_)) fs::remove_all(path_ / name);
    for (const Path& path : checkpoints_in(path_)) bytes -= std::min(bytes, bytes_under(path));
  }
  modes_.add(replacement_.folder(), replacement_.old_files());
  require_disk_space(current(), bytes, "the adapter with its checkpoints", "lower --save-total-limit");
  if (const auto checkpoint = resumed_checkpoint()) {
    const Path restored = path_ / kRestoredLogFile;
    fs::copy_file(*checkpoint / kLogFile, restored);
    fs::rename(restored, log_path());
  } else {
    fs::remove(log_path());
  }
  log_ = File::create(log_path());
  modes_.give(log_path(), replacement_.folder() / kLogFile);
  if (replacement_.old_files().empty()) put_in_place();
}

void RunFolder::log(std::string_view line) {
  const uint64_t end = log_->size();
  try {
    log_->write(end, std::as_bytes(std::span(line)));
  } catch (const Error&) {
    log_->resize(end);  // A full disk may have taken half of it.
    throw;
  }
}

void RunFolder::put_in_place() {
  if (std::exchange(is_in_place_, true)) return;
  replacement_.commit();
}

Path RunFolder::save_checkpoint(size_t step, size_t kept, Filler fill) {
  const std::string name = std::format("checkpoint-{}", step);
  {
    OutputFolder checkpoint(checkpoint_rules(current() / name));
    checkpoint.begin(0);
    fill(checkpoint);
    checkpoint.copy(kLogFile, log_path());
    checkpoint.commit(modes_);
  }
  put_in_place();
  const std::vector<Path> all = checkpoints_in(path_);
  for (size_t i = 0; i + kept < all.size(); ++i) remove_checkpoint(all[i]);
  return path_ / name;
}

void RunFolder::remove_checkpoint(const Path& checkpoint) const {
  // A link or a mount leads to a place that is not this run's.
  if (!is_real_folder(checkpoint) || !mount_points_in(resolved_path(checkpoint)).empty()) return;
  const FileList files = checkpoint_files_in(checkpoint);
  // An old checkpoint that the user has protected is no reason to end the run.
  std::error_code is_protected;
  if (holds_only(checkpoint, files)) {
    // Rename it first, so that a half-deleted checkpoint is never visible.
    fs::rename(checkpoint, path_ / kDiscardedFolder, is_protected);
    fs::remove_all(path_ / kDiscardedFolder, is_protected);
    return;
  }
  for (const std::string& name : files) fs::remove(checkpoint / name, is_protected);
  remove_emptied_folders(checkpoint, files);
}

FileList RunFolder::publish(Filler fill, const std::string& card, Progress& progress) {
  FileList written;
  {
    OutputFolder results(results_rules(current(), [&](const Path& folder) {
      FileList own = published_files_in(folder);
      std::erase_if(own, [&](const std::string& name) {
        return name != kModelCardFile && std::ranges::count(published_, name) == 0;
      });
      return own;
    }));
    results.begin(0);
    fill(results);
    if (may_write_stamped(path_ / kModelCardFile, progress))
      results.write(kModelCardFile, stamped(card, "<!--", " -->"));
    written = results.commit(modes_);
  }
  put_in_place();
  written.emplace_back(kLogFile);
  return written;
}

}  // namespace pintpot
