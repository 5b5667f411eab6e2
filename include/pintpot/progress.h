#pragma once

#include <cstdint>
#include <string_view>

namespace pintpot {

/// Hears how a job is going, always on the thread that started the job. Throwing from it stops the job.
class Progress {
 public:
  enum class Unit { kBytes, kRows, kTokens };

  virtual ~Progress() = default;

  /// `done` of `total` units of `task` are finished. A task ends with done == total.
  virtual void advance(std::string_view /*task*/, uint64_t /*done*/, uint64_t /*total*/, Unit /*unit*/) {}

  /// Something the user should know although the job goes on. A sound job has none.
  virtual void note(std::string_view /*message*/) {}
};

}  // namespace pintpot
