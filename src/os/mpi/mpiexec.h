#pragma once

#include <cstddef>
#include <span>

// A program that runs copies of itself as ranks on this machine. mpiexec starts and ends them; all that is added is
// that the first has the program's own terminal, input and exit status.
namespace pintpot {

/// Runs this program, with its arguments, as `count` ranks, passes on requests to stop, and returns the first rank's
/// exit status. Throws Error if there is none because a rank was killed.
int run_as_ranks(size_t count);

/// Make one first in main(). It changes nothing in a program that run_as_ranks() did not start.
class StartedRank {
 public:
  explicit StartedRank(std::span<char*> arguments);

  /// As the user gave them, without the program's name.
  std::span<char*> arguments() const { return arguments_; }
  /// Returns `status`.
  int ending_with(int status) const;

 private:
  std::span<char*> arguments_;
  int status_pipe_ = -1;
};

}  // namespace pintpot
