#pragma once

#include <map>

#include "os/paths.h"

namespace pintpot {

/// The modes of files that are being replaced, so that what was private stays private.
class KeptModes {
 public:
  /// Records the modes of `files`, and of the subfolders of `folder` that contain them.
  void add(const Path& folder, const FileList& files);

  /// Gives `staged` the mode of the old file at `destination`. If there was none, as for a new shard or checkpoint, it
  /// is made as private as the most private one with its extension, or else as all the old files were.
  void give(const Path& staged, const Path& destination) const;

 private:
  std::map<Path, std::filesystem::file_status> old_;
};

}  // namespace pintpot
