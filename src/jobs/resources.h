#pragma once

#include "base/file.h"
#include "pintpot/options.h"

namespace pintpot {

/// ResourceOptions, checked, with the machine's defaults filled in.
struct Resources {
  explicit Resources(const ResourceOptions& options);

  File scratch_file() const;

  uint64_t budget;
  size_t threads;
  std::optional<std::string> scratch;
};

}  // namespace pintpot
