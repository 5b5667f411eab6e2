#if defined(PINTPOT_CPU_DROPOUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PINTPOT_CPU_DROPOUT_INL_H
#undef PINTPOT_CPU_DROPOUT_INL_H
#else
#define PINTPOT_CPU_DROPOUT_INL_H
#endif

#include "backends/cpu/random-inl.h"
#include "backends/shapes.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {

/// 0 or 1 / (1 - rate), for the columns from `first` on of the row with this key.
HWY_INLINE Floats dropout_factors(float rate, uint64_t key, size_t first) {
  const auto kept = hn::Gt(random_words(key, first), hn::Set(kWords, static_cast<uint32_t>(rate * 0x1.fffffffep31)));
  return hn::IfThenElseZero(hn::RebindMask(kFloats, kept), hn::Set(kFloats, 1 / (1 - rate)));
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
