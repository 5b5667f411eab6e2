#pragma once

namespace pintpot {

/// From now on, SIGINT and SIGTERM only make stop_was_signalled() true, and a file that outgrows its limit fails like
/// one on a full disk. For programs; a library leaves its host's signals alone.
void catch_stop_signals();
bool stop_was_signalled();

/// From now on, writing to a pipe that has lost its reader fails instead of ending the program.
void outlive_closed_pipes();

}  // namespace pintpot
