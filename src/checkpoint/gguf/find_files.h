#pragma once

#include <string>
#include <vector>

#include "checkpoint/repository.h"

namespace pintpot::gguf {

/// The GGUF file that a location stands for, or its parts in order; none if it has other weights or no GGUF file.
/// `tag` is empty, a file's name, or the end of its or its folder's, such as "Q4_K_M". Subfolders are searched if
/// nothing at the top level fits. Throws InputError, listing them, for several.
std::vector<std::string> find_files(const Location& location, const std::string& tag);

}  // namespace pintpot::gguf
