#pragma once

#include "os/file_lock.h"
#include "os/paths.h"
#include "os/signals.h"

namespace pintpot {

/// The hidden folder in which a job's files get their names, on their way into `destination`. Whatever a kill or an
/// error has left half done is finished or undone when one is made, and again when it ends. Its lock binds the other
/// machines of a network file system too.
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
  /// Takes `old_files` out of the destination and moves the staged files in. `keystone` goes first and comes last. If
  /// it is empty, a file with a successor is replaced in one step.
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
