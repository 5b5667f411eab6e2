#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/file.h"
#include "base/file_lock.h"

namespace pintpot {

/// A folder that appears whole or not at all. Its files are written in a hidden folder beside it, which the next job
/// with the same target clears if this one is killed.
class OutputFolder {
 public:
  /// Changes nothing yet. Throws InputError if the target holds one of `inputs`, cannot be replaced, or holds anything
  /// at all without `overwrite`.
  OutputFolder(const Path& target, bool overwrite, std::span<const Path> inputs);
  OutputFolder(const OutputFolder&) = delete;
  ~OutputFolder();

  /// Throws InputError if the place cannot be written, has no room for `bytes`, or is another job's target.
  void begin(uint64_t bytes);

  /// Where to write the file `name`. Its subfolder is made.
  Path path_for(const std::string& name) const;
  void write(const std::string& name, std::string_view text) const;
  void copy(const std::string& name, const Path& source) const;

  /// Syncs every file, and only then takes the target's place, in one step.
  void commit();

 private:
  void check_target() const;
  Path staged() const { return work_ / "new"; }
  Path set_aside() const { return work_ / "old"; }
  void restore_old() const;

  Path target_;
  bool overwrite_;
  Path work_;
  std::optional<FileLock> lock_;
};

}  // namespace pintpot
