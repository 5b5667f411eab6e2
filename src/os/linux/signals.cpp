#include "os/signals.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "os/machine.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

constexpr unsigned kTidyingSeconds = 10;

std::atomic<bool> signalled = false;
std::atomic<bool> ctrl_c_was_pressed = false;
std::atomic<int> untidy_holders = 0;
std::atomic<int> waiting_signal = 0;

/// By the signal itself, so that a shell's loop stops too.
void end_by_waiting_signal(int /*number*/ = 0) {
  std::signal(waiting_signal, SIG_DFL);
  std::raise(waiting_signal);
}

void on_ending_signal(int number) {
  const bool is_first = waiting_signal.exchange(number) == 0;
  if (untidy_holders == 0) return end_by_waiting_signal();
  if (!is_first) return;
  std::signal(SIGALRM, end_by_waiting_signal);
  alarm(kTidyingSeconds);
}

}  // namespace

TidyExit::TidyExit() { ++untidy_holders; }

TidyExit::~TidyExit() {
  if (--untidy_holders == 0 && waiting_signal != 0) end_by_waiting_signal();
}

void own_process() {
  // Results that have nowhere to go must still fail, so the stand-in for stdout is read-only.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
  keep_heap_tight();
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // nohup, or a shell that starts a job in the background, has asked for it to be ignored.
    if (std::signal(number, on_ending_signal) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  // A file that outgrows its limit then fails like one on a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
}

void TidyExit::poll() {
  if (waiting_signal != 0) throw Error("stopped by a signal");
}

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

CtrlC::CtrlC() : usual_handler_(std::signal(SIGINT, [](int) { ctrl_c_was_pressed = true; })) {}

CtrlC::~CtrlC() {
  std::signal(SIGINT, usual_handler_);
  ctrl_c_was_pressed = false;
}

bool CtrlC::was_pressed() { return ctrl_c_was_pressed; }

}  // namespace pintpot
