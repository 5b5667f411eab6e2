#pragma once

#include "os/file_lock.h"
#include "os/paths.h"
#include "os/signals.h"

namespace pintpot {

/// The hidden folder in which a job's files are named before they move into `destination`. The constructor and the
/// destructor both complete or roll back a move that a kill or an error interrupted. Its lock also excludes other
/// machines on a network file system.
class Staging {
 public:
  /// Throws InputError if `folder` cannot be made, is another job's, or is the user's.
  Staging(Path folder, Path destination);
  Staging(const Staging&) = delete;
  ~Staging();

  /// Whether a job has made `folder`. The lock file is created first and removed last.
  static bool is_staging(const Path& folder);

  /// Where the new files go. It has the attributes of the destination, so they inherit what they would there.
  Path staged() const { return folder_ / "new"; }

  /// Makes the staged folder the destination, in one step, and discards the old one. False if that cannot be done, and
  /// then nothing has changed.
  bool replace_folder() const;
  /// Removes `old_files` from the destination and moves the staged files in. `keystone`, the file that marks an output
  /// as complete, is removed first and added last. Without one, each file is replaced atomically.
  void replace_files(const FileList& old_files, const std::string& keystone) const;

 private:
  /// The old destination, while replace_folder() is between its two steps on a network file system.
  Path set_aside() const { return folder_ / "old"; }
  /// For replace_files(): the old files, and the staged folder once all of those are out of the way.
  Path displaced() const { return folder_ / "displaced"; }
  Path arriving() const { return folder_ / "arriving"; }

  void recover(const std::string& keystone = "") const;
  void clear() const;
  void remove() const noexcept;

  TidyExit tidy_;
  Path folder_;
  Path destination_;
  FileLock lock_;
  bool has_attributes_ = false;
};

}  // namespace pintpot
