#pragma once

#include <functional>

namespace pintpot {

/// While it lives, jobs on this thread call `poll` often: between rows, and between the ops of a pass, which can take
/// minutes. Throwing from it stops the job.
class Interruptible {
 public:
  explicit Interruptible(std::function<void()> poll);
  Interruptible(const Interruptible&) = delete;
  ~Interruptible();

  /// Calls the `poll` of this thread's innermost Interruptible, if there is one.
  static void poll();

 private:
  std::function<void()> poll_;
  const Interruptible* outer_;
};

}  // namespace pintpot
