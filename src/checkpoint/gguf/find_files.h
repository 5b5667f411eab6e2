#pragma once

#include <string>
#include <vector>

#include "checkpoint/repository.h"

namespace pintpot::gguf {

/// The GGUF file at a location, or its parts in order. Empty if the location has other weights or no GGUF file. `tag`
/// is empty, a file name, or the end of a file's or folder's name, such as "Q4_K_M". Subfolders are searched if nothing
/// at the top level matches. Throws InputError, listing the matches, if there are several.
std::vector<std::string> find_files(const Location& location, const std::string& tag);

}  // namespace pintpot::gguf
