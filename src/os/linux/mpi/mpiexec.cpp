// Runs copies of this program as ranks on this machine. mpiexec starts and ends them. This file only gives the first
// rank the program's own terminal, input and exit status.

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>
#include <vector>

#include "os/mpi/launcher.h"
#include "pintpot/processes.h"

namespace pintpot {
namespace {

/// A rank's first argument: this, and the descriptors of the program's stdin, stdout, stderr and status pipe.
constexpr std::string_view kRankMark = "--as-rank=";

[[noreturn]] void fail_to_start() {
  const char* cause = std::strerror(errno);
  throw Error("cannot start the processes: {}", cause);
}

/// A copy that other programs inherit.
int inheritable(int descriptor) { return fcntl(descriptor, F_DUPFD, 3); }

std::vector<std::string> mpiexec_command(size_t count, int status_pipe) {
  // Inside a batch job, mpiexec would otherwise spread over the job's machines.
  std::vector<std::string> command = {
      find_mpiexec(), "-rmk",      "user", "-launcher",          "fork", "-hosts", "localhost",
      "-localhost",   "127.0.0.1", "-n",   std::to_string(count)};
  command.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  command.push_back(std::format("{}{} {} {} {}", kRankMark, inheritable(STDIN_FILENO), inheritable(STDOUT_FILENO),
                                inheritable(STDERR_FILENO), inheritable(status_pipe)));
  std::ifstream own("/proc/self/cmdline");
  std::string argument;
  std::getline(own, argument, '\0');
  // A letter in front keeps mpiexec from taking ":" for its own.
  while (std::getline(own, argument, '\0')) command.push_back('+' + argument);
  return command;
}

pid_t start_mpiexec(std::vector<std::string> command, const sigset_t& mask) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  const pid_t child = fork();
  if (child < 0) fail_to_start();
  if (child > 0) return child;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Ctrl-C reaches it only through us, since it takes a second one as an order to kill.
  setsid();
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  // It writes its own reports to stdout, which is for results.
  const int nothing = open("/dev/null", O_RDWR);
  dup2(nothing, STDIN_FILENO);
  dup2(nothing, STDOUT_FILENO);
  execv(words[0], words.data());
  _exit(127);
}

}  // namespace

int run_as_ranks(size_t count) {
  std::array<int, 2> status_pipe{};
  if (pipe2(status_pipe.data(), O_CLOEXEC | O_NONBLOCK) != 0) fail_to_start();
  std::vector<std::string> command = mpiexec_command(count, status_pipe[1]);
  forget_launcher();
  // One machine needs no network, and looking for one takes time and memory.
  setenv("UCX_TLS", "self,sm", 0);

  sigset_t awaited, before;
  sigemptyset(&awaited);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM}) sigaddset(&awaited, number);
  // nohup has asked for this one to be ignored.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaddset(&awaited, SIGHUP);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &awaited, &before);
  const pid_t mpiexec = start_mpiexec(std::move(command), before);
  int stopped_by = 0;
  while (waitpid(mpiexec, nullptr, WNOHANG) == 0) {
    const int number = sigwaitinfo(&awaited, nullptr);
    if (number < 0 || number == SIGCHLD) continue;
    stopped_by = number;
    kill(mpiexec, SIGTERM);
  }

  if (unsigned char status = 0; read(status_pipe[0], &status, 1) == 1) return status;
  if (stopped_by != 0) return 128 + stopped_by;
  throw Error(
      "one of the {} processes was killed or could not start, so all have ended. If the machine ran out of "
      "memory, lower --memory, which is for each of them. Training goes on with --resume",
      count);
}

StartedRank::StartedRank(std::span<char*> arguments) : arguments_(arguments.subspan(1)) {
  if (arguments_.empty() || !std::string_view(arguments_[0]).starts_with(kRankMark)) return;
  std::istringstream descriptors(arguments_[0] + kRankMark.size());
  arguments_ = arguments_.subspan(1);
  for (char*& argument : arguments_) argument += *argument == '+' ? 1 : 0;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const bool is_first = environment_variable({"PMI_RANK"}) == "0";
  for (const int own : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    int given = -1;
    descriptors >> given;
    // mpiexec takes the closing of its pipes for the rank's end, so they stay open.
    if (is_first || own == STDERR_FILENO) {
      inheritable(own);
      dup2(given, own);
    }
    close(given);
  }
  if (is_first) descriptors >> status_pipe_;
}

int StartedRank::ending_with(int status) const {
  const auto byte = static_cast<unsigned char>(status);
  return status_pipe_ < 0 || write(status_pipe_, &byte, 1) == 1 ? status : 1;
}

}  // namespace pintpot
