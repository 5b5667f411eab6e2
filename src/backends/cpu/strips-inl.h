// The delta rule never mixes the columns of its state, so it works on a strip of them that stays in the nearest cache.
#if defined(PINTPOT_CPU_STRIPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PINTPOT_CPU_STRIPS_INL_H
#undef PINTPOT_CPU_STRIPS_INL_H
#else
#define PINTPOT_CPU_STRIPS_INL_H
#endif

#include <algorithm>
#include <utility>

#include "backends/cpu/backend.h"
#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {

constexpr size_t kStripVectors = kTileRows > 3 ? 4 : 2;
constexpr size_t kStripColumns = kStripVectors * kLanes;
static_assert(64 % kStripColumns == 0 && kMaxDeltaDim * kStripColumns * sizeof(float) <= kMinScratchBytes);

/// One row of a strip, in registers.
struct StripRow {
  Floats parts[kStripVectors];

  template <class Part>
  static HWY_INLINE StripRow of(const Part& part) {
    StripRow row;
    PINTPOT_UNROLL
    for (size_t i = 0; i < kStripVectors; ++i) row.parts[i] = part(i);
    return row;
  }
  static HWY_INLINE StripRow zeros() {
    return of([](size_t) PINTPOT_INLINE_LAMBDA { return hn::Zero(kFloats); });
  }
  /// The columns beyond `count` are 0.
  static HWY_INLINE StripRow read(const float* from, size_t count = kStripColumns) {
    return of([=](size_t i) PINTPOT_INLINE_LAMBDA {
      return count >= kStripColumns ? hn::LoadU(kFloats, from + i * kLanes)
                                    : hn::LoadN(kFloats, from + i * kLanes, count - std::min(count, i * kLanes));
    });
  }
  HWY_INLINE void write(float* to, size_t count = kStripColumns) const {
    PINTPOT_UNROLL
    for (size_t i = 0; i < kStripVectors; ++i) {
      if (count >= kStripColumns) {
        hn::StoreU(parts[i], kFloats, to + i * kLanes);
      } else {
        hn::StoreN(parts[i], kFloats, to + i * kLanes, count - std::min(count, i * kLanes));
      }
    }
  }

  HWY_INLINE StripRow times(float factor) const {
    return of([&](size_t i) PINTPOT_INLINE_LAMBDA { return hn::Mul(parts[i], hn::Set(kFloats, factor)); });
  }
  /// this + factor * other, rounded once.
  HWY_INLINE StripRow plus(float factor, const StripRow& other) const {
    return of([&](size_t i)
                  PINTPOT_INLINE_LAMBDA { return hn::MulAdd(hn::Set(kFloats, factor), other.parts[i], parts[i]); });
  }
  HWY_INLINE float dot(const StripRow& other) const {
    Floats sums = hn::Zero(kFloats);
    PINTPOT_UNROLL
    for (size_t i = 0; i < kStripVectors; ++i) sums = hn::MulAdd(parts[i], other.parts[i], sums);
    return hn::ReduceSum(kFloats, sums);
  }
};

HWY_INLINE float decay_of(float log_decay) { return hn::GetLane(exp2(hn::Set(kFloats, log_decay * kLog2E))); }

/// The outer product of a column and a row.
struct Outer {
  const float* column;
  StripRow row;
};

/// to = decay * from + addend, for strips of `height` rows. Returns what two vectors read from the result: the second
/// is the next row's, which spares that row a pass of its own.
HWY_INLINE std::pair<StripRow, StripRow> update_and_read(const float* from, float* to, size_t height, float decay,
                                                         const Outer& addend, const float* first, const float* second) {
  StripRow by_first = StripRow::zeros();
  StripRow by_second = StripRow::zeros();
  for (size_t i = 0; i < height; ++i) {
    const StripRow row = addend.row.times(addend.column[i]).plus(decay, StripRow::read(from + i * kStripColumns));
    row.write(to + i * kStripColumns);
    by_first = by_first.plus(first[i], row);
    by_second = by_second.plus(second[i], row);
  }
  return {by_first, by_second};
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
