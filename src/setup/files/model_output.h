#pragma once

#include <string>

#include "os/output_folder.h"
#include "setup/files/job_files.h"

namespace pintpot {

/// What -o means to merge, convert and quantize: a folder, or one GGUF file.
struct ModelPlace {
  /// A name that ends in .gguf means a file, unless a folder of that name exists.
  explicit ModelPlace(const std::string& output);

  /// Whether this resolved path is that of the GGUF file's Modelfile, or of one of its parts.
  bool needs_beside_it(const Path& file) const;

  /// `carried` are the files that are copied from the input. Throws InputError if the output would replace an input.
  OutputRules rules(bool is_gguf, bool overwrite, const FileList& carried, const JobFiles& files) const;

  Path path;
  bool is_file;
  /// The name of the GGUF file without its extension, and that of its Modelfile.
  std::string stem;
  std::string modelfile;
};

}  // namespace pintpot
