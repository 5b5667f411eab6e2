#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string_view>

#include "os/file_lock.h"
#include "os/kept_modes.h"
#include "os/paths.h"

namespace pintpot {

class Staging;

/// Where a job's output goes, and what it may replace there.
struct OutputRules {
  Path path;
  /// If false, `path` stands for a few files in a folder of other things.
  bool is_folder = true;
  bool overwrite = false;
  /// The files in a folder that an earlier output has left. Only these are ever removed or replaced.
  std::function<FileList(const Path& folder)> own_files = [](const Path&) { return FileList(); };
  /// Whether the job may write a file of this name, or with a final `/` a subfolder.
  std::function<bool(const std::string& name)> writes = [](const std::string&) { return false; };
  /// The file that marks the output as complete, such as config.json. Empty if each file stands alone.
  std::string keystone;
};

/// Files that appear together or not at all. They are unnamed until commit(), so they vanish if the process dies.
/// commit() first links them into a hidden staging folder, where they start on a file system without unnamed files. The
/// next job with the same path removes a staging folder that a killed job has left.
class OutputFolder {
 public:
  /// Changes nothing yet. Throws InputError if something is in the way, or without `overwrite` if anything is there.
  explicit OutputFolder(OutputRules rules);
  OutputFolder(const OutputFolder&) = delete;
  ~OutputFolder();

  /// The files' destination folder.
  const Path& folder() const { return folder_; }
  /// What commit() would remove or replace. Nothing that has appeared since begin() is among it.
  FileList old_files() const;

  /// Throws InputError if the place cannot be written, has no room for `bytes`, or is another job's.
  void begin(uint64_t bytes);

  /// The file `name`, which may be in a subfolder. It is made by the first call.
  File file(const std::string& name, File::Caching caching = File::Caching::kCached) const;
  void write(const std::string& name, std::string_view text) const;
  void copy(const std::string& name, const Path& source) const;
  /// A path in the hidden folder, for a file that must have a name at once. Its subfolder is made.
  Path path_for(const std::string& name) const;

  /// Syncs every file, and then replaces the old ones: atomically, if the folder holds nothing else and can be swapped.
  /// New files inherit the modes of those they replace, or of `earlier` ones that are gone. Returns their names.
  FileList commit(KeptModes earlier = {});

 private:
  Path staging_folder() const;
  const Staging& staging() const;
  /// A folder on the destination's file system, whose group and default ACL new files should have.
  Path nearest_folder() const;
  void check_destination() const;
  void check_names_in(const std::string& subfolder, const FileList& own) const;
  void check_removable(const FileList& own) const;
  /// Throws Error, and keeps the new files under another name, if another file has appeared in their way.
  void check_still_vacant(const FileList& written, const FileList& old) const;

  OutputRules rules_;
  Path folder_;
  /// The folder, or the main file in it.
  Path target_;
  std::optional<NameLock> claim_;
  FileList own_at_start_;
  bool has_nameless_files_ = false;
  mutable std::map<std::string, File> nameless_;
  mutable std::unique_ptr<Staging> staging_;
};

}  // namespace pintpot
