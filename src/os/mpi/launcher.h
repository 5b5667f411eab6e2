#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "os/shared_library.h"

// Detects the MPI launcher that started this process, and finds its library.
namespace pintpot {

/// The two MPI ABIs. Intel's and Cray's MPI use MPICH's.
enum class MpiKind { kMpich, kOpenMpi };

struct Launcher {
  /// Empty if it is known only after MPI starts.
  std::optional<size_t> ranks;
  /// Empty if the launcher gives its ranks no way to find each other.
  std::optional<MpiKind> kind;
};

/// The mpirun or srun that started this process as one of several, by what it left in the environment.
std::optional<Launcher> find_launcher();
/// Removes the launcher's variables from the environment, for a process that starts ranks of its own.
void forget_launcher();

/// Throws InputError, saying how to get one.
SharedLibrary load_mpi(MpiKind kind);
/// The mpiexec that belongs to load_mpi()'s MPICH.
std::string find_mpiexec();

}  // namespace pintpot
