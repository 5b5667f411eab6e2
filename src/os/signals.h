#pragma once

namespace pintpot {

/// Held while there are unfinished files that have names. A signal that would end the program then waits, for ten
/// seconds at most, until the last holder is gone.
class TidyExit {
 public:
  TidyExit();
  TidyExit(const TidyExit&) = delete;
  ~TidyExit();

  /// Installs the handlers of SIGINT, SIGTERM and SIGHUP, and makes a file that outgrows its limit fail like one on a
  /// full disk. For programs; a library leaves its host's signals alone.
  static void handle_signals();
  /// Throws Error if a signal waits, so that the holders unwind.
  static void poll();
};

/// From now on, SIGINT and SIGTERM only make stop_was_signalled() true, and a file that outgrows its limit fails like
/// one on a full disk. For programs; a library leaves its host's signals alone.
void catch_stop_signals();
bool stop_was_signalled();

/// From now on, writing to a pipe that has lost its reader fails instead of ending the program.
void outlive_closed_pipes();

}  // namespace pintpot
