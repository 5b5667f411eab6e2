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
  static constexpr bool kHasAvxVnni = false;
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
template <size_t kSteps, size_t kParts>
struct StripeOf {
  Words codes[kSteps];
  Floats scales[kParts];
  Floats offsets[kParts];
};
template <class Form>
using Stripe = StripeOf<Form::kSteps, Form::kParts>;

/// The first column of a stripe, among columns that end at `end`.
constexpr size_t stripe_start(size_t stripe, size_t end) {
  return std::min(stripe * kStripeColumns, end - kStripeColumns);
}

// Vectors as the instructions have them. In Highway's own types, GCC copies a sum at every step.
using NativeBytes = char __attribute__((vector_size(kVectorBytes)));
using NativeShorts = int16_t __attribute__((vector_size(kVectorBytes)));
using NativeIntegers = Int8Matmul::Sums;

template <class Tag>
HWY_INLINE hn::Vec<Tag> from_native(Tag tag, auto vector) {
  return hn::BitCast(tag, Int8Matmul::finish(reinterpret_cast<NativeIntegers>(vector)));
}

/// Keeps GCC from loading an operand again for each use, and from reordering a chain of sums, which spills them.
template <class Native>
HWY_INLINE Native in_register(auto vector) {
  auto native = reinterpret_cast<Native>(vector);
#if HWY_ARCH_X86
  asm volatile("" : "+v"(native));
#endif
  return native;
}

/// The form on a CPU with AVX-VNNI, which has AVX-512's dot products for 256 bits. Highway has no target for it.
template <bool kIsWide, size_t kParts>
struct AvxVnniForm : StripeForm<kIsWide ? kWideBits : 7, kParts> {
  static constexpr bool kHasAvxVnni = true;
  static constexpr size_t kShortSteps = 0;
};

/// Adds one step's products to the sums, which are int16 if the form has kShortSteps, and else int32.
template <class Form, class Sums>
HWY_INLINE Sums add_products(auto codes, auto inputs, Sums sums) {
  const hn::RebindToSigned<decltype(kBytes)> signed_bytes;
#if HWY_TARGET == HWY_AVX2
  if constexpr (Form::kHasAvxVnni && Form::kIsWide) {
    asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(inputs));
    return sums;
  } else if constexpr (Form::kHasAvxVnni) {
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(inputs));
    return sums;
  }
#endif
  if constexpr (Form::kIsWide) {
    Integers odd = hn::Zero(kIntegers);
    const Integers even = hn::ReorderWidenMulAccumulate(
        kIntegers, from_native(kShorts, codes), from_native(kShorts, inputs), from_native(kIntegers, sums), odd);
    return in_register<Sums>(hn::RearrangeToOddPlusEven(even, odd).raw);
  } else if constexpr (Form::kShortSteps > 0) {
    const auto pairs =
        hn::SatWidenMulPairwiseAdd(kShorts, from_native(kBytes, codes), from_native(signed_bytes, inputs));
    return in_register<Sums>(sums + reinterpret_cast<Sums>(pairs.raw));
  } else {
    // Arm's instruction takes two signed sides, and these codes are below 128.
    const std::conditional_t<HWY_ARCH_X86, decltype(kBytes), decltype(signed_bytes)> tag{};
    return in_register<Sums>(hn::SumOfMulQuadAccumulate(kIntegers, from_native(tag, codes),
                                                        from_native(signed_bytes, inputs), from_native(kIntegers, sums))
                                 .raw);
  }
}

/// Adds one stripe of kRows rows of inputs, times that of kColumns rows of weights, to `totals(row, column)`.
template <class Form, size_t kRows, size_t kColumns>
HWY_INLINE void add_stripe(const std::byte* const* x, size_t offset, const auto* w, const auto& totals) {
  using Operand = std::conditional_t<Form::kIsWide, NativeShorts, NativeBytes>;
  using Sums = std::conditional_t<(Form::kShortSteps > 0), NativeShorts, NativeIntegers>;
  constexpr size_t kTile = kRows * kColumns;
  constexpr size_t kPartSteps = Form::kSteps / Form::kParts;
  constexpr size_t kRun = Form::kShortSteps > 0 ? Form::kShortSteps : kPartSteps;
  const auto input = [&](size_t row, size_t vector)
                         PINTPOT_INLINE_LAMBDA { return load_raw(kWords, x[row] + offset + vector * kVectorBytes); };
  const auto operand = [](Words words) PINTPOT_INLINE_LAMBDA {
    return kTile > 1 ? in_register<Operand>(words.raw) : reinterpret_cast<Operand>(words.raw);
  };
  PINTPOT_UNROLL
  for (size_t part = 0; part < Form::kParts; ++part) {
    NativeIntegers dots[kTile] = {};
    Sums sums[kTile] = {};
    PINTPOT_UNROLL
    for (size_t i = 0; i < kPartSteps; ++i) {
      const size_t step = part * kPartSteps + i;
      Operand codes[kColumns];
      Operand inputs;
      PINTPOT_UNROLL
      for (size_t t = 0; t < kTile; ++t) {
        if (t < kColumns) codes[t] = operand(w[t].codes[step]);
        if (t % kColumns == 0) inputs = operand(input(t / kColumns, step));
        sums[t] = add_products<Form>(codes[t % kColumns], inputs, i % kRun == 0 ? Sums{} : sums[t]);
        if ((i + 1) % kRun != 0) continue;
        if constexpr (Form::kShortSteps == 0) {
          dots[t] = sums[t];
        } else {
          const Integers run = hn::WidenMulPairwiseAdd(kIntegers, from_native(kShorts, sums[t]), hn::Set(kShorts, 1));
          dots[t] = in_register<NativeIntegers>(dots[t] + reinterpret_cast<NativeIntegers>(run.raw));
        }
      }
    }
    PINTPOT_UNROLL
    for (size_t t = 0; t < kTile; ++t) {
      const auto term = [&](size_t index) PINTPOT_INLINE_LAMBDA {
        return hn::BitCast(kFloats, input(t / kColumns, Form::kSteps + index));
      };
      const auto& own = w[t % kColumns];
      Floats& total = totals(t / kColumns, t % kColumns);
      total = hn::MulAdd(to_floats(from_native(kIntegers, dots[t])), hn::Mul(own.scales[part], term(0)), total);
      if constexpr (!Form::kIsWide) total = hn::NegMulAdd(own.offsets[part], term(Form::kParts + part), total);
    }
  }
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
