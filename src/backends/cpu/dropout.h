#pragma once

#include <cstdint>
#include <span>

#include "util/random.h"

namespace pintpot::cpu {

/// Zeros a share of the elements and scales the rest up. The choice is a hash of the site, the row's key and the
/// column, so the backward pass makes it again instead of keeping a mask.
struct Dropout {
  float rate = 0;
  uint64_t site = 0;
  std::span<const uint64_t> row_keys;

  /// A row has a `part` for each head of attention.
  uint64_t key(size_t row, size_t part = 0) const { return rate > 0 ? mix(mix(row_keys[row], site), part) : 0; }
};

}  // namespace pintpot::cpu
