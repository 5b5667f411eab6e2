#include "os/mpi/launcher.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <vector>

#include "pintpot/processes.h"

namespace pintpot {
namespace {

size_t count_in(const char* variable) {
  return std::strtoul(environment_variable({variable}).value_or("").c_str(), nullptr, 10);
}

/// Open MPI 5 tells its ranks where it lies. For older ones a site sets LD_LIBRARY_PATH.
std::string open_mpi_library() { return Path(environment_variable({"OMPI_LIBDIR_LOC"}).value_or("")) / "libmpi.so.40"; }

/// Of an interactive step's tasks, only one has the shell. Steps that it starts inherit the variable, but no terminal.
bool is_in_interactive_step() { return environment_variable({"SLURM_PTY_PORT"}) && std::ifstream("/dev/tty"); }

std::optional<Launcher> any_launcher() {
  Launcher launcher{};
  if (const size_t ranks = count_in("OMPI_COMM_WORLD_SIZE")) {
    launcher = {ranks, MpiKind::kOpenMpi};
  } else if (is_in_interactive_step() && count_in("MPI_LOCALNRANKS") == 0) {  // MPICH's mpiexec sets that.
    return std::nullopt;
  } else if (count_in("PMI_SIZE") > 0) {
    launcher = {count_in("PMI_SIZE"), MpiKind::kMpich};
  } else if (environment_variable({"PMI_PORT"}) && environment_variable({"PMI_ID"})) {  // mpiexec -pmi-port
    return Launcher{std::nullopt, MpiKind::kMpich};
  } else {
    launcher = {count_in("SLURM_STEP_NUM_TASKS")};
    if (environment_variable({"PMIX_RANK"})) launcher.kind = MpiKind::kOpenMpi;
  }
  return launcher.ranks > 0 ? std::optional(launcher) : std::nullopt;
}

}  // namespace

bool was_launched() { return any_launcher().has_value(); }

std::optional<Launcher> find_launcher() {
  const std::optional<Launcher> launcher = any_launcher();
  return launcher && launcher->ranks != 1 ? launcher : std::nullopt;
}

void forget_launcher() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("PMI_") || text.starts_with("PMIX_") || text.starts_with("OMPI_COMM_")) {
      names.emplace_back(text.substr(0, text.find('=')));
    }
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

SharedLibrary load_mpi(MpiKind kind) {
  // UCX, which both kinds use, would write its warnings among our results, and take SIGHUP for its debugging.
  setenv("UCX_LOG_FILE", "stderr", 0);
  setenv("UCX_DEBUG_SIGNO", "0", 0);
  try {
    return SharedLibrary(kind == MpiKind::kMpich ? "libmpi.so.12" : open_mpi_library().c_str());
  } catch (const Error& error) {
    throw InputError("several processes need MPI: {}. {}", error.what(),
                     kind == MpiKind::kMpich
                         ? "Install pintpot[mpi], or add MPICH's lib folder to LD_LIBRARY_PATH"
                         : "This launcher is for Open MPI: add its lib folder to LD_LIBRARY_PATH, or start the job "
                           "with MPICH's mpiexec or with srun --mpi=pmi2");
  }
}

std::string find_mpiexec() {
  const Path program = load_mpi(MpiKind::kMpich).folder() / "../bin/mpiexec.hydra";
  if (access(program.c_str(), X_OK) != 0) {
    throw InputError("--num-processes needs {}, which is missing. Start the job with your own mpirun instead",
                     program.string());
  }
  return program;
}

}  // namespace pintpot
