#pragma once

#include <string>
#include <string_view>

#include "os/file.h"
#include "pintpot/progress.h"

// People write and edit model cards and Modelfiles. So ours end with a comment that has the checksum of the rest, and
// count as a job's own only while that is right. upload.py checks the same on the Hub.
namespace pintpot {

/// `text` ends with a line break. `open` and `close` make a comment in its language.
std::string stamped(const std::string& text, std::string_view open, std::string_view close = "");

bool has_valid_stamp(const Path& path);

/// Returns false, with a note, if the user has a file of their own there.
bool may_write_stamped(const Path& path, Progress& progress);

}  // namespace pintpot
