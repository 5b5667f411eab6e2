#pragma once

#include <thread>

#include "os/links.h"

namespace pintpot {

/// While every rank has one, a rank that falls silent ends the job. Launchers notice a process that dies, but not all
/// of them then end the rest, and few notice a machine that does.
class Heartbeat {
 public:
  explicit Heartbeat(Links& links);

 private:
  std::jthread thread_;
};

}  // namespace pintpot
