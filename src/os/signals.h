#pragma once

#include "pintpot/system.h"

namespace pintpot {

/// Held while there are unfinished named files. A fatal signal is deferred, for up to ten seconds, until the last
/// holder is destroyed.
class TidyExit {
 public:
  TidyExit();
  TidyExit(const TidyExit&) = delete;
  ~TidyExit();

  /// Throws Error if a signal is pending, so that the holders unwind.
  static void poll();
};

}  // namespace pintpot
