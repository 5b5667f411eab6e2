#pragma once

#include <cstdint>
#include <vector>

namespace pintpot::tokenizing {

template <class... Containers>
uint64_t heap_bytes(const Containers&... containers) {
  return ((containers.capacity() * sizeof(typename Containers::value_type)) + ...);
}

/// A hash table of positions in some other array, at six bytes a key.
class HashIndex {
 public:
  static constexpr uint32_t kAbsent = UINT32_MAX;

  explicit HashIndex(size_t capacity = 0) : slots_(capacity + capacity / 2 + 1, kAbsent) {}

  /// The slot whose position `matches`, or else the one where it belongs, which holds kAbsent.
  template <class Matches>
  size_t locate(uint64_t hash, Matches matches) const {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    size_t slot = (hash * kGoldenRatio >> 32) * slots_.size() >> 32;
    while (slots_[slot] != kAbsent && !matches(slots_[slot])) {
      if (++slot == slots_.size()) slot = 0;
    }
    return slot;
  }

  uint32_t operator[](size_t slot) const { return slots_[slot]; }
  uint32_t& operator[](size_t slot) { return slots_[slot]; }

  size_t capacity() const { return (slots_.size() - 1) * 2 / 3; }
  uint64_t memory_bytes() const { return heap_bytes(slots_); }

 private:
  std::vector<uint32_t> slots_;
};

}  // namespace pintpot::tokenizing
