#pragma once

#include <string>

#include "pintpot/progress.h"

namespace pintpot::cli {

/// All of stdin, or nothing if that is a terminal. `progress` is told if the end is slow to come.
/// With `may_stay_silent`, nothing is also the result if no text begins soon. Throws InputError above 1 MiB.
std::string read_piped_text(Progress& progress, bool may_stay_silent);

}  // namespace pintpot::cli
