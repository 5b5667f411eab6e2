#pragma once

#include <memory>

#include "os/links.h"
#include "os/mpi/launcher.h"

namespace pintpot {

/// Joins the launcher's other ranks, which a process can do only once. Throws InputError.
std::unique_ptr<Links> join_mpi(const Launcher& launcher);

}  // namespace pintpot
