#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include "base/file.h"

namespace pintpot {

/// The value of the first of these variables that is set and not empty.
std::optional<std::string> environment_variable(std::initializer_list<const char*> names);

/// What `~` stands for. Throws InputError if the user has none.
Path home_folder();

}  // namespace pintpot
