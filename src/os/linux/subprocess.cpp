#include "os/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "pintpot/error.h"
#include "pintpot/interruption.h"

namespace pintpot {
namespace {

std::string gather_output(int descriptor) {
  constexpr int kPollMilliseconds = 50;
  std::string output;
  for (std::array<char, 4096> piece{};; Interruptible::poll()) {
    if (pollfd readable{descriptor, POLLIN, 0}; poll(&readable, 1, kPollMilliseconds) <= 0) continue;
    const ssize_t count = read(descriptor, piece.data(), piece.size());
    if (count <= 0) return output;
    output.append(piece.data(), count);
  }
}

}  // namespace

Finished run_program(const std::vector<std::string>& command) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = const_cast<char*>(command[i].c_str());
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    const char* cause = std::strerror(errno);
    throw Error("cannot run {}: {}", command.front(), cause);
  }

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  pid_t child = 0;
  const int failure = posix_spawnp(&child, arguments.front(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  const auto finish = [&] {
    close(ends[0]);
    int status = 0;
    while (failure == 0 && waitpid(child, &status, 0) < 0) {
      if (errno != EINTR)
        throw Error("cannot learn how {} ended, because this process ignores SIGCHLD", command.front());
    }
    return failure != 0 ? 127 : WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  };
  try {
    std::string output = gather_output(ends[0]);
    return {finish(), std::move(output)};
  } catch (...) {
    if (failure == 0) kill(child, SIGKILL);
    finish();
    throw;
  }
}

}  // namespace pintpot
