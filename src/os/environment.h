#pragma once

#include <ctime>

#include "os/file.h"

namespace pintpot {

/// The user's home folder. Throws InputError if there is none.
Path home_folder();

/// The file of the running program. Empty if it cannot be found.
Path program_path();

/// The time now, in the machine's time zone.
std::tm local_time();

}  // namespace pintpot
