#pragma once

#include "os/file.h"
#include "runtime/distributed/ranks.h"

namespace pintpot {

/// The first rank on each machine calls `make`, and the others open its files, scratch files included, so that a
/// machine quantizes a model once and holds one copy. A rank that cannot reach them calls `make` too. It is a meeting.
std::vector<File> make_files_once(Ranks& ranks, FunctionRef<std::vector<File>()> make);

}  // namespace pintpot
