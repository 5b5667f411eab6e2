#pragma once

#include <string_view>

#include "setup/files/job_files.h"

namespace pintpot {

/// The file of --stats, which is not touched until the job has succeeded.
class StatsFile {
 public:
  /// Throws InputError if it cannot be written, or would replace anything but earlier statistics.
  StatsFile(Path path, const JobFiles& files);

  void write(std::string_view json) const;

 private:
  /// Whether it is a device, a pipe, or the file that stdout or stderr leads to. Those are appended to, never emptied.
  bool is_stream() const;
  void check_contents() const;

  Path path_;
};

}  // namespace pintpot
