#pragma once

#include <set>
#include <string>

#include "media/picture.h"
#include "os/file.h"

namespace pintpot {

/// The folder of --draw, and the names in it.
class Drawings {
 public:
  Drawings(Path folder, bool overwrite) : folder_(std::move(folder)), overwrite_(overwrite) {}

  /// A name that no other drawing has: the file's own, where that suits the format.
  /// Throws InputError if it would replace the file itself, a file that is no drawing, or without
  /// `overwrite` any file.
  Path reserve(const Path& file, bool is_jpeg);
  /// The same for the numbered images of streams and arrays.
  Path next_frame(bool is_jpeg);

  /// Makes the folder. Throws InputError if it cannot be written.
  void begin() const;

 private:
  Path vacant(const std::string& name) const;

  Path folder_;
  bool overwrite_;
  std::set<std::string> taken_;
  size_t frames_ = 0;
};

}  // namespace pintpot
