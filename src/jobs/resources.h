#pragma once

#include "base/dtype.h"
#include "base/file.h"
#include "pintpot/options.h"

namespace pintpot {

/// ResourceOptions, checked, with the machine's defaults filled in.
struct Resources {
  explicit Resources(const ResourceOptions& options);

  File scratch_file() const;
  /// The type in which a weight's products take their inputs.
  DType operand_type(DType stored) const;

  uint64_t budget;
  size_t threads;
  std::optional<std::string> scratch;
  std::string_view precision;
};

}  // namespace pintpot
