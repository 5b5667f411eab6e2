#if defined(PINTPOT_CPU_RANDOM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PINTPOT_CPU_RANDOM_INL_H
#undef PINTPOT_CPU_RANDOM_INL_H
#else
#define PINTPOT_CPU_RANDOM_INL_H
#endif

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {

/// A hash of the key and of each index from `first` on. Its high bits are the most random.
HWY_INLINE Words random_words(uint64_t key, size_t first) {
  Words bits = hn::Add(hn::Iota(kWords, 0), hn::Set(kWords, static_cast<uint32_t>(key + first)));
  // MurmurHash3's finalizer, with the key's other half let in midway so that no run is a shifted copy of another.
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(kWords, 0x85EBCA6B));
  bits = hn::Xor(bits, hn::Set(kWords, static_cast<uint32_t>(key >> 32)));
  return hn::Mul(hn::Xor(bits, hn::ShiftRight<13>(bits)), hn::Set(kWords, 0xC2B2AE35));
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
