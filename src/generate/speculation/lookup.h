#pragma once

#include <cstdint>
#include <span>

namespace pintpot {

/// What followed an earlier appearance of the last tokens.
struct Echo {
  static constexpr size_t kLongestMatch = 16;

  /// How many of the last tokens appeared; 0 if none did.
  size_t match = 0;
  std::span<const int32_t> sequel;
};

/// The latest of the longest matches, in `tokens` themselves or else in an encoder's `source`.
Echo find_echo(std::span<const int32_t> tokens, std::span<const int32_t> source);

}  // namespace pintpot
