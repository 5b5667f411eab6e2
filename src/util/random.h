#pragma once

#include <cstdint>

// Counter-based random numbers: a value is a hash of what it is for, so it can be drawn again in any order.
namespace pintpot {

/// SplitMix64's step and finalizer, with `counter` choosing the step.
constexpr uint64_t mix(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

/// Strictly between 0 and 1.
constexpr double unit_interval(uint64_t bits) { return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52; }

}  // namespace pintpot
