#pragma once

#include <cstdint>
#include <string_view>

#include "pintpot/error.h"

namespace pintpot {

/// Receives a job's progress, always on the thread that started the job. Throwing from it stops the job.
class Progress {
 public:
  enum class Unit { kBytes, kRows, kTokens };

  virtual ~Progress() = default;

  /// `done` of `total` units of `task` are finished. A task ends with done == total.
  virtual void advance(std::string_view /*task*/, uint64_t /*done*/, uint64_t /*total*/, Unit /*unit*/) {}

  /// Reports a warning. The job continues.
  virtual void note(const Message& /*message*/) {}
};

}  // namespace pintpot
