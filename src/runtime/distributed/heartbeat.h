#pragma once

#include <thread>

#include "os/links.h"

namespace pintpot {

/// Aborts the job if a rank stops responding. Launchers notice a process that dies, but not all of them then end the
/// other ranks, and few notice a machine that dies.
class Heartbeat {
 public:
  explicit Heartbeat(Links& links);

 private:
  std::jthread thread_;
};

}  // namespace pintpot
