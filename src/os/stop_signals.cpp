#include "os/stop_signals.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace pintpot {
namespace {

std::atomic<bool> signalled = false;

}  // namespace

// A second signal changes nothing, because launchers send one to the process and one to its group.
void catch_stop_signals() {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { signalled = true; });
  // nohup has asked for this one to be ignored.
  if (std::signal(SIGHUP, [](int) { signalled = true; }) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  outlive_closed_pipes();
}

bool stop_was_signalled() { return signalled; }

void outlive_closed_pipes() { std::signal(SIGPIPE, SIG_IGN); }

}  // namespace pintpot
