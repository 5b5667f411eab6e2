#pragma once

#include <string>
#include <vector>

#include "pintpot/option.h"
#include "setup/files/own_files.h"

namespace pintpot {

/// Guards a job's files. It knows what the job reads and where it writes, and keeps each output from overwriting an
/// input or another output, whatever links or mounts lead to them.
class JobFiles {
 public:
  /// Adds a file or a folder. A name that is not on this machine, such as a Hub id, is ignored, and "-" is stdin.
  void add_input(const Path& path);
  /// Adds the paths of those options that declare themselves inputs or outputs.
  void add_options(std::span<const AnyOption* const> options);

  /// Throws InputError if the folder is or holds an input, or if its name says that a file was meant.
  void check_output_folder(const Path& folder) const;
  /// Throws InputError if the file is an input.
  void check_output_file(const Path& file) const;
  /// The same for a file that is no part of the main output. It also may not take a name that an output needs, or that
  /// would change a model.
  void check_side_output(const Path& file) const;
  /// Whether the job will make this resolved folder.
  bool makes_folder(const Path& folder) const;

 private:
  std::vector<std::string> inputs_;
  /// The values of -o and --draw.
  std::vector<Path> outputs_;
};

}  // namespace pintpot
