#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "os/shared_library.h"

// Who started this process, and where that kind of MPI is.
namespace pintpot {

/// The two binary interfaces. Intel's and Cray's MPI have MPICH's.
enum class MpiKind { kMpich, kOpenMpi };

struct Launcher {
  /// Nothing if only MPI can tell.
  std::optional<size_t> ranks;
  /// Nothing if it gives its ranks no way to find each other.
  std::optional<MpiKind> kind;
};

/// The mpirun or srun that started this process as one of several, by what it left in the environment.
std::optional<Launcher> find_launcher();
/// Whether a launcher started this process, even as its only rank.
bool was_launched();
/// Removes the launcher's variables from the environment, for a process that starts ranks of its own.
void forget_launcher();

/// Throws InputError, saying how to get one.
SharedLibrary load_mpi(MpiKind kind);
/// The mpiexec that belongs to load_mpi()'s MPICH.
std::string find_mpiexec();

}  // namespace pintpot
