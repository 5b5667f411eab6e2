#pragma once

#include <ctime>
#include <initializer_list>
#include <optional>
#include <string>

#include "os/file.h"

namespace pintpot {

/// The value of the first of these variables that is set and not empty.
std::optional<std::string> environment_variable(std::initializer_list<const char*> names);

/// What `~` stands for. Throws InputError if the user has none.
Path home_folder();

/// `path` with a leading `~` or `~user` replaced by that home folder, as a shell would have done.
std::string expand_home(const std::string& path);

/// The file of the running program. Empty if it cannot be found.
Path program_path();

/// The time now, in the machine's time zone.
std::tm local_time();

}  // namespace pintpot
