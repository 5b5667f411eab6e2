#pragma once

#include <string>
#include <vector>

namespace pintpot {

struct Finished {
  /// 127 if there is no such program, and above 128 if a signal ended it.
  int status;
  std::string output;
};

/// Runs a program from PATH, with no shell and no input, and gathers its stdout. Its stderr is ours.
/// If the wait is interrupted, the program is ended.
Finished run_program(const std::vector<std::string>& command);

}  // namespace pintpot
