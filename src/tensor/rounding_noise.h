#pragma once

#include <cstdint>
#include <optional>

namespace pintpot {

/// The randomness of stochastic rounding, which takes a value to one of its two neighbours, the nearer being the
/// likelier. Rounding to nearest would remove every update below half a step, since a base's weights lie on the grid
/// already. The choice is a hash of the key and the element's index, so it is the same however a tensor is cut.
struct RoundingNoise {
  uint64_t key;
  /// The index in the tensor of the matrix's first element.
  uint64_t first;
};

/// The noise for the elements after the first `count`.
inline std::optional<RoundingNoise> further_on(std::optional<RoundingNoise> noise, uint64_t count) {
  if (noise) noise->first += count;
  return noise;
}

}  // namespace pintpot
