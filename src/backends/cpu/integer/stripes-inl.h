// The arithmetic of integer matmuls, which multiply quantized weights by their stored codes. Compiled once for each
// instruction set.
//
// A row is cut into stripes, in which each lane has one group of 32 columns. So a lane's integer sum is a group's whole
// dot product, which is exact, and one vector of floats scales all the groups of a stripe. Every tile takes the same
// float steps in the same order, so a result does not depend on the tile. The last stripe of a row ends at the row's
// end: where it overlaps the stripe before it, its inputs are zero.
#if defined(PINTPOT_CPU_STRIPES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PINTPOT_CPU_STRIPES_INL_H
#undef PINTPOT_CPU_STRIPES_INL_H
#else
#define PINTPOT_CPU_STRIPES_INL_H
#endif

#include "backends/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {

constexpr size_t kGroupColumns = 32;
constexpr size_t kStripeColumns = kGroupColumns * kLanes;

using IntegerTag = hn::RebindToSigned<FloatTag>;
using Integers = hn::Vec<IntegerTag>;
constexpr IntegerTag kIntegers;
constexpr hn::Repartition<int16_t, FloatTag> kShorts;
constexpr hn::Repartition<uint8_t, FloatTag> kBytes;

/// Whether one instruction adds four products of bytes to a lane: VNNI on x86, and sdot on Arm.
constexpr bool kHasByteDots = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX3_DL;

/// The shape of a stripe's arithmetic. Inputs are int8 against unsigned codes of `kBits`; or with kWideBits, both are
/// int16. A group has `kPartCount` scales.
constexpr size_t kWideBits = 16;
template <size_t kBits, size_t kPartCount = 1>
struct StripeForm {
  static constexpr bool kIsWide = kBits == kWideBits;
  static constexpr size_t kParts = kPartCount;
  /// The vectors of codes, each of which is one step.
  static constexpr size_t kSteps = kIsWide ? 16 : 8;
  /// The steps whose pairs of products can be added in int16 with no overflow, or 0 if steps add straight to int32.
  static constexpr size_t kShortSteps = kIsWide || kHasByteDots ? 0 : 128 >> kBits;
  /// Inputs have their codes, their scales, and for int8 the sums of each group and of both its halves, scaled.
  static constexpr size_t kInputBytes = (kSteps + (kIsWide ? 1 : 4)) * kVectorBytes;
};

/// Forms that differ only in when int16 would overflow are the same where that cannot happen.
template <size_t kBits, size_t kParts = 1>
using FormOf = StripeForm<kHasByteDots && kBits != kWideBits ? 7 : kBits, kParts>;

/// One stripe of one row of weights: weight = code * scale - offset. Wide codes are signed, and have no offset.
template <class Form>
struct Stripe {
  Words codes[Form::kSteps];
  Floats scales[Form::kParts];
  Floats offsets[Form::kParts];
};

/// The first column of a stripe, among columns that end at `end`.
constexpr size_t stripe_start(size_t stripe, size_t end) {
  return std::min(stripe * kStripeColumns, end - kStripeColumns);
}

/// Keeps GCC from reordering a chain of integer sums, which spills its terms.
template <class V>
HWY_INLINE V in_order(V sums) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  asm("" : "+v"(sums.raw));
#endif
  return sums;
}

/// Adds one step's products to the sums, which are int16 if the form has kShortSteps, and else int32.
template <class Form>
HWY_INLINE Integers add_products(Words codes, Words inputs, Integers sums) {
  const hn::RebindToSigned<decltype(kBytes)> signed_bytes;
  const auto x = hn::BitCast(signed_bytes, inputs);
  if constexpr (Form::kIsWide) {
    Integers odd = hn::Zero(kIntegers);
    sums =
        hn::ReorderWidenMulAccumulate(kIntegers, hn::BitCast(kShorts, codes), hn::BitCast(kShorts, inputs), sums, odd);
    return hn::RearrangeToOddPlusEven(sums, odd);
  } else if constexpr (Form::kShortSteps > 0) {
    const auto pairs = hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kBytes, codes), x);
    return hn::BitCast(kIntegers, hn::Add(hn::BitCast(kShorts, sums), pairs));
  } else if constexpr (HWY_ARCH_X86) {
    return hn::SumOfMulQuadAccumulate(kIntegers, hn::BitCast(kBytes, codes), x, sums);
  } else {
    return hn::SumOfMulQuadAccumulate(kIntegers, hn::BitCast(signed_bytes, codes), x, sums);
  }
}

/// Adds one stripe of kRows rows of inputs, times that of kColumns rows of weights, to `totals(row, column)`.
template <class Form, size_t kRows, size_t kColumns>
HWY_INLINE void add_stripe(const std::byte* const* x, size_t offset, const Stripe<Form>* w, const auto& totals) {
  constexpr size_t kPartSteps = Form::kSteps / Form::kParts;
  constexpr size_t kRun = Form::kShortSteps > 0 ? Form::kShortSteps : kPartSteps;
  const auto input = [&](size_t row, size_t vector)
                         PINTPOT_INLINE_LAMBDA { return load_raw(kWords, x[row] + offset + vector * kVectorBytes); };
  PINTPOT_UNROLL
  for (size_t part = 0; part < Form::kParts; ++part) {
    Integers dots[kRows * kColumns];
    PINTPOT_UNROLL
    for (size_t run = 0; run < kPartSteps; run += kRun) {
      Integers sums[kRows * kColumns];
      PINTPOT_UNROLL
      for (size_t i = 0; i < kRun; ++i) {
        const size_t step = part * kPartSteps + run + i;
        PINTPOT_UNROLL
        for (size_t t = 0; t < kRows * kColumns; ++t) {
          sums[t] = in_order(add_products<Form>(w[t % kColumns].codes[step], input(t / kColumns, step),
                                                i == 0 ? hn::Zero(kIntegers) : sums[t]));
          if (i + 1 < kRun) continue;
          if constexpr (Form::kShortSteps > 0)
            sums[t] = hn::WidenMulPairwiseAdd(kIntegers, hn::BitCast(kShorts, sums[t]), hn::Set(kShorts, 1));
          dots[t] = run == 0 ? sums[t] : in_order(hn::Add(dots[t], sums[t]));
        }
      }
    }
    PINTPOT_UNROLL
    for (size_t t = 0; t < kRows * kColumns; ++t) {
      const auto term = [&](size_t index) PINTPOT_INLINE_LAMBDA {
        return hn::BitCast(kFloats, input(t / kColumns, Form::kSteps + index));
      };
      const Stripe<Form>& own = w[t % kColumns];
      Floats& total = totals(t / kColumns, t % kColumns);
      total = hn::MulAdd(hn::ConvertTo(kFloats, dots[t]), hn::Mul(own.scales[part], term(0)), total);
      if constexpr (!Form::kIsWide) total = hn::NegMulAdd(own.offsets[part], term(Form::kParts + part), total);
    }
  }
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
