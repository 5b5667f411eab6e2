#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "util/random.h"

namespace pintpot {

/// Where `index` goes in a random order of `count` things. No order is held, so memory does not grow with the count.
constexpr uint64_t shuffled(uint64_t index, uint64_t count, uint64_t key) {
  // A Feistel network permutes the numbers of 2 * half bits, and is repeated until it lands below the count.
  constexpr uint64_t kRounds = 12;
  const int half = std::bit_width(count) / 2 + 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    uint64_t left = index >> half, right = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (mix(mix(key, round), right) & mask));
    }
    index = left << half | right;
  } while (index >= count);
  return index;
}

}  // namespace pintpot
