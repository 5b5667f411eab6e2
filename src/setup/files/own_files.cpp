#include "setup/files/own_files.h"

#include <algorithm>
#include <fstream>
#include <functional>
#include <map>
#include <ranges>

#include "checkpoint/adapter/frozen.h"
#include "checkpoint/adapter/settings.h"
#include "checkpoint/adapter/tune_record.h"
#include "checkpoint/discovery.h"
#include "checkpoint/folder.h"
#include "checkpoint/known_files.h"
#include "os/staging.h"
#include "setup/files/stamp.h"

namespace pintpot {
namespace {

namespace fs = std::filesystem;

bool is_safetensors_model(std::string_view name) {
  return fits_any(name, {"model.safetensors", "model-#*-of-#*.safetensors", "model.safetensors.index.json"});
}

bool is_model_weights(std::string_view name) {
  return is_safetensors_model(name) ||
         fits_any(name, {"pytorch_model.bin", "pytorch_model-#*-of-#*.bin", "pytorch_model.bin.index.json"});
}

bool is_adapter_proper(std::string_view name) {
  return fits_any(name, {kAdapterConfigFile, "adapter_model.safetensors", "adapter_model.bin"});
}

bool is_templates_folder(std::string_view name) { return name == std::format("{}/", kChatTemplatesFolder); }
bool is_frozen_folder(std::string_view name) { return fits_any(name, {"frozen-#/", "frozen-##/"}); }

bool is_name_in_an_adapter(std::string_view name) {
  if (is_frozen_folder(name) || is_templates_folder(name)) return true;
  const size_t inner = name.find('/') + 1;
  if (is_frozen_folder(name.substr(0, inner))) name.remove_prefix(inner);
  return is_adapter_proper(name) || name == kFrozenRecordFile || name == kTuneRecordFile || is_tokenizer_file(name) ||
         is_template_file(name) || is_settings_file(name);
}

/// The files whose names are accepted, also in the subfolders that are. Links to folders are neither files nor entered.
FileList files_named(const Path& folder, const std::function<bool(const std::string&)>& accepts,
                     const std::string& inner = "") {
  FileList files;
  for (const std::string& entry : names_in(folder / inner)) {
    const std::string name = inner + entry;
    std::error_code absent;
    if (accepts(name) && !fs::is_directory(folder / name, absent)) {
      files.push_back(name);
    } else if (accepts(name + '/') && is_real_folder(folder / name)) {
      std::ranges::move(files_named(folder, accepts, name + '/'), std::back_inserter(files));
    }
  }
  return files;
}

void append_files(FileList& files, const auto& more, const std::string& prefix = "") {
  for (const std::string& name : more) {
    if (std::ranges::count(files, prefix + name) == 0) files.push_back(prefix + name);
  }
}

/// Returns an empty string for anything but a regular file, since reading a pipe would block.
std::string start_of(const Path& path, size_t bytes) {
  if (std::error_code absent; !fs::is_regular_file(path, absent)) return {};
  std::string text(bytes, '\0');
  text.resize(std::ifstream(path).read(text.data(), bytes).gcount());
  return text;
}

bool is_empty_file(const Path& path) {
  std::error_code absent;
  return fs::file_size(path, absent) == 0;
}

std::set<std::string> code_in(const Path& folder) {
  try {
    FolderRepository repository(folder);
    return custom_code_of(repository);
  } catch (const InputError&) {
    return {};  // A damaged config proves no file to be the model's.
  }
}

/// files_named(), less those that only have the name of some other tokenizer's file.
FileList belonging_files(const Path& folder, const std::function<bool(const std::string&)>& accepts) {
  FileList files = files_named(folder, accepts);
  FolderRepository repository(folder);
  std::erase_if(files, [&](const std::string& name) {
    try {
      return is_namesake(repository, name);
    } catch (const InputError&) {
      return true;  // A damaged tokenizer proves no file to be the model's.
    }
  });
  return files;
}

bool is_runs_staging(std::string_view name) { return fits_any(name, {kPublishingFolder, ".checkpoint-#*.partial"}); }
bool is_runs_spare(std::string_view name) { return name == kDiscardedFolder || name == kRestoredLogFile; }

FileList adapter_files_in(const Path& folder) {
  FileList files = belonging_files(folder, is_name_in_an_adapter);
  for (const std::string& name : code_in(folder)) {
    if (name.starts_with("tokenization_")) files.push_back(name);
  }
  return files;
}

FileList model_files_in(const Path& folder) {
  if (!has_model(folder)) return {};
  FileList files = belonging_files(folder, is_name_in_a_model);
  append_files(files, code_in(folder));
  return files;
}

}  // namespace

FileList run_leftovers_in(const Path& folder) {
  const bool is_run = has_training_log(folder) || !checkpoints_in(folder).empty();
  FileList names = names_in(folder);
  std::erase_if(names, [&](const std::string& name) {
    return is_runs_staging(name) ? !Staging::is_staging(folder / name) : !(is_run && is_runs_spare(name));
  });
  return names;
}

bool is_name_in_a_model(const std::string& name) {
  return name == "config.json" || is_model_weights(name) || is_side_file(name) || is_templates_folder(name) ||
         is_sentence_module_folder(name);
}

bool is_name_in_a_run(const std::string& name) {
  return is_name_in_an_adapter(name) || name == kLogFile || name == kLossPlotFile;
}

bool is_name_in_a_checkpoint(const std::string& name) {
  return is_name_in_an_adapter(name) || name == kLogFile || name == kTrainingStateFile || name == kOptimizerFile;
}

bool may_a_run_write(const std::string& name) {
  const std::string top = name.substr(0, name.find('/'));
  // No family that can be trained has a vocab.txt.
  return (is_name_in_a_run(name) && name != "vocab.txt") || is_runs_staging(top) || is_runs_spare(top);
}

bool is_gguf_named(const std::string& stem, const std::string& name) {
  return name.starts_with(stem) && fits_any(name.substr(stem.size()), {".gguf", "-#####-of-#####.gguf"});
}

std::vector<Path> checkpoints_in(const Path& folder) {
  std::map<uint64_t, Path> by_step;
  for (const std::string& name : names_in(folder)) {
    const std::optional<uint64_t> step = checkpoint_step(name);
    if (step && is_taken(folder / name / kTrainingStateFile)) by_step.emplace(*step, folder / name);
  }
  const auto paths = by_step | std::views::values;
  return {paths.begin(), paths.end()};
}

bool has_training_log(const Path& folder) {
  const std::string start = start_of(folder / kLogFile, 128);
  return is_empty_file(folder / kLogFile) ||
         (start.starts_with("{\"step\":") && start.find(",\"grad_norm\":") != std::string::npos);
}

bool has_model(const Path& folder) {
  return !files_named(folder, is_model_weights).empty() ||
         start_of(folder / "config.json", 4 * kKiB).find("\"architectures\"") != std::string::npos;
}

FileList published_files_in(const Path& folder) {
  FileList files;
  if (!files_named(folder, is_adapter_proper).empty()) files = adapter_files_in(folder);
  if (has_training_log(folder) && !start_of(folder / kLossPlotFile, 1).empty()) files.emplace_back(kLossPlotFile);
  if (has_valid_stamp(folder / kModelCardFile)) files.emplace_back(kModelCardFile);
  return files;
}

FileList checkpoint_files_in(const Path& folder) {
  if (!is_taken(folder / kTrainingStateFile)) return {};
  // These are removed first, so that what a kill leaves is taken for neither a checkpoint nor an adapter.
  FileList files = files_named(
      folder, [](const std::string& name) { return name == kTrainingStateFile || name == kAdapterConfigFile; });
  append_files(files, belonging_files(folder, is_name_in_a_checkpoint));
  append_files(files, adapter_files_in(folder));
  return files;
}

FileList run_files_in(const Path& folder) {
  FileList files = published_files_in(folder);
  if (is_taken(folder / kPublishingFolder)) append_files(files, adapter_files_in(folder));
  const std::vector<Path> checkpoints = checkpoints_in(folder);
  for (const Path& checkpoint : checkpoints) {
    if (is_real_folder(checkpoint)) append_files(files, checkpoint_files_in(checkpoint), checkpoint.filename() / "");
  }
  if (has_training_log(folder) || (!checkpoints.empty() && is_taken(folder / kLogFile))) files.emplace_back(kLogFile);
  const FileList leftovers = run_leftovers_in(folder);
  append_files(files, files_named(folder, [&](const std::string& name) {
                 return std::ranges::count(leftovers, name.substr(0, name.find('/'))) > 0;
               }));
  return files;
}

FileList gguf_files_in(const Path& folder, const std::string& stem, const std::string& modelfile) {
  return files_named(folder, [&](const std::string& name) {
    if (name == modelfile) return has_valid_stamp(folder / name);
    return is_gguf_named(stem, name) && (start_of(folder / name, 4) == "GGUF" || is_empty_file(folder / name));
  });
}

FileList output_files_in(const Path& folder) {
  FileList files = model_files_in(folder);
  append_files(files, run_files_in(folder));
  append_files(files, gguf_files_in(folder, "model", "Modelfile"));
  return files;
}

FileList outdated_files(const FileList& present, const FileList& written) {
  const auto has = [](const FileList& files, std::string_view name) { return std::ranges::count(files, name) > 0; };
  const bool is_adapter = has(written, kAdapterConfigFile), is_model = has(written, "config.json");
  // As on a disk, a name counts only beside an earlier output of the same kind.
  const bool had_adapter = has(present, kAdapterConfigFile), had_model = std::ranges::any_of(present, is_model_weights);
  FileList outdated;
  std::ranges::copy_if(present, std::back_inserter(outdated), [&](const std::string& name) {
    if (has(written, name) || (has_common_name(name) && !is_vouched_for(name, present))) return false;
    if (is_adapter) return had_adapter && is_name_in_an_adapter(name);
    return is_model && had_model && (is_safetensors_model(name) || is_side_file(name));
  });
  return outdated;
}

}  // namespace pintpot
