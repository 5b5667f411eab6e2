#include "jobs/train/run_folder.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "base/disk_space.h"
#include "checkpoint/adapter/settings.h"
#include "checkpoint/discovery.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

namespace fs = std::filesystem;

constexpr const char* kResultsFolder = ".results.partial";

/// What a job that was killed may have left half done.
bool is_leftover(const Path& path) {
  return path.filename().string().starts_with('.') && path.extension() == ".partial";
}

std::vector<Path> entries_of(const Path& folder) { return {fs::directory_iterator(folder), fs::directory_iterator()}; }

uint64_t bytes_under(const Path& folder) {
  uint64_t bytes = 0;
  for (const auto& entry : fs::recursive_directory_iterator(folder))
    bytes += entry.is_regular_file() ? entry.file_size() : 0;
  return bytes;
}

Path checked_path(const TrainingOptions& options) {
  const Path path = options.output_dir;
  std::error_code absent;
  const bool is_folder = fs::is_directory(path, absent);
  if (options.resume && !is_folder) throw InputError("--resume: there is no folder {} to go on from", path.string());
  if (is_folder && !options.resume && !options.overwrite && fs::exists(path / kLogFile, absent)) {
    throw InputError(
        "{} is not empty: go on with its run with --resume, replace it with --overwrite, or choose another folder",
        path.string());
  }
  return path;
}

}  // namespace

RunFolder::RunFolder(const TrainingOptions& options, std::span<const Path> inputs)
    : path_(checked_path(options)),
      resumes_(options.resume),
      replacement_(path_, options.overwrite || options.resume, inputs) {
  const auto is_trifle = [](const Path& path) { return is_leftover(path) || path.filename() == kLogFile; };
  if (resumes_ && checkpoints().empty() && !std::ranges::all_of(entries_of(path_), is_trifle)) {
    throw InputError("--resume: {} holds no checkpoint. To train on from an adapter, use --init-adapter",
                     path_.string());
  }
}

std::vector<Path> RunFolder::checkpoints() const {
  std::map<size_t, Path> by_step;
  for (const Path& path : entries_of(path_)) {
    if (const auto step = checkpoint_step(path.filename().string())) by_step.emplace(*step, path);
  }
  const auto paths = by_step | std::views::values;
  return {paths.begin(), paths.end()};
}

std::optional<Path> RunFolder::resumed_checkpoint() const {
  if (!resumes_ || checkpoints().empty()) return std::nullopt;
  return checkpoints().back();
}

void RunFolder::begin(uint64_t bytes) {
  replacement_.begin(0);
  is_in_place_ = resumes_;
  if (resumes_) {
    for (const Path& path : entries_of(path_)) {
      if (is_leftover(path)) fs::remove_all(path);
    }
    for (const Path& path : checkpoints()) bytes -= std::min(bytes, bytes_under(path));
  }
  require_disk_space(current(), bytes, "the adapter with its checkpoints", "lower --save-total-limit");
  if (const auto checkpoint = resumed_checkpoint()) {
    const Path restored = path_ / ".log.partial";
    fs::copy_file(*checkpoint / kLogFile, restored);
    fs::rename(restored, log_path());
  } else {
    fs::remove(log_path());
  }
  log_ = File::create(log_path());
  if (!fs::exists(path_) || fs::is_empty(path_)) put_in_place();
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
  const std::string name = std::format("{}{}", kCheckpointPrefix, step);
  {
    OutputFolder checkpoint(current() / name, true, {});
    checkpoint.begin(0);
    fill(checkpoint);
    checkpoint.copy(kLogFile, log_path());
    checkpoint.commit();
  }
  put_in_place();
  const std::vector<Path> all = checkpoints();
  for (size_t i = 0; i + kept < all.size(); ++i) {
    // Out of sight first, so that no half of one is ever seen.
    const Path hidden = path_ / ".old.partial";
    fs::rename(all[i], hidden);
    fs::remove_all(hidden);
  }
  return path_ / name;
}

void RunFolder::publish(Filler fill) {
  const Path folder = current(), results = folder / kResultsFolder;
  {
    OutputFolder staged(results, true, {});
    staged.begin(0);
    fill(staged);
    staged.commit();
  }
  // Without its settings a folder is no adapter, to peft or to us.
  fs::remove(folder / kAdapterConfigFile);
  std::vector<Path> files = entries_of(results);
  std::ranges::partition(files, [](const Path& path) { return path.filename() != kAdapterConfigFile; });
  for (const Path& path : files) {
    fs::remove_all(folder / path.filename());
    fs::rename(path, folder / path.filename());
  }
  fs::remove(results);
  put_in_place();
}

}  // namespace pintpot
