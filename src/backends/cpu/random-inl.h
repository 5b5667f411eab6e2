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
HWY_INLINE Words random_words(uint64_t key, size_t first, uint32_t stride = 1) {
  Words bits = hn::Add(hn::Mul(hn::Iota(kWords, 0), hn::Set(kWords, stride)),
                       hn::Set(kWords, static_cast<uint32_t>(key + first)));
  // MurmurHash3's finalizer, with the key's other half let in midway so that no run is a shifted copy of another.
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(kWords, 0x85EBCA6B));
  bits = hn::Xor(bits, hn::Set(kWords, static_cast<uint32_t>(key >> 32)));
  return hn::Mul(hn::Xor(bits, hn::ShiftRight<13>(bits)), hn::Set(kWords, 0xC2B2AE35));
}

/// The same, as numbers between 0 and 1.
HWY_INLINE Floats random_shares(uint64_t key, size_t first, uint32_t stride = 1) {
  const auto bits = hn::BitCast(hn::RebindToSigned<FloatTag>(), hn::ShiftRight<9>(random_words(key, first, stride)));
  return hn::MulAdd(hn::ConvertTo(kFloats, bits), hn::Set(kFloats, 0x1p-23F), hn::Set(kFloats, 0x1p-24F));
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
