// The part of a matmul's arithmetic that all its kernels share. Compiled once for each instruction set.
#if defined(PINTPOT_CPU_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PINTPOT_CPU_TILE_INL_H
#undef PINTPOT_CPU_TILE_INL_H
#else
#define PINTPOT_CPU_TILE_INL_H
#endif

#include "backends/cpu/encodings-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {

/// The length of a block of k. Part of the arithmetic, so it cannot follow the cache's size.
template <class T>
constexpr size_t kBlockColumns = std::is_same_v<T, float> ? kColumnRun / 2 : kColumnRun;
constexpr size_t kLineBytes = 64;

/// What to fetch while a tile reads the rows from `row` on: several times as far ahead as memory delivers in one wait.
HWY_INLINE const std::byte* ahead_of(const Panel& w, size_t row) {
  const size_t stride = w.stride_bits / 8;
  return w.at(kCodes, (row + w.encoding->interleaved_rows / 2) * stride + std::max(kTileColumns * stride, 16 * kKiB));
}

template <class Tag>
HWY_INLINE auto add_halves_down_to_four(Tag /*tag*/, hn::Vec<Tag> sums) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return sums;
  } else {
    const hn::Half<Tag> half;
    return add_halves_down_to_four(half, hn::Add(hn::LowerHalf(half, sums), hn::UpperHalf(half, sums)));
  }
}

/// The totals of four vectors, each by the same tree.
HWY_INLINE auto add_lanes(Floats a, Floats b, Floats c, Floats d) {
  const hn::Repartition<uint64_t, FloatTag> pairs;
  const auto ab = hn::BitCast(pairs, hn::Add(hn::InterleaveLower(kFloats, a, b), hn::InterleaveUpper(kFloats, a, b)));
  const auto cd = hn::BitCast(pairs, hn::Add(hn::InterleaveLower(kFloats, c, d), hn::InterleaveUpper(kFloats, c, d)));
  return add_halves_down_to_four(kFloats, hn::Add(hn::BitCast(kFloats, hn::InterleaveLower(pairs, ab, cd)),
                                                  hn::BitCast(kFloats, hn::InterleaveUpper(pairs, ab, cd))));
}

/// Matmuls of signed bytes that accumulate exactly in i32, four neighbours to a lane. The instruction wants one side
/// unsigned, so weights are read with 128 added, and the excess is taken off the sums afterwards.
struct Int8Matmul {
  using Tag = hn::Repartition<int8_t, FloatTag>;
  using Operand = hn::Vec<Tag>;
  static constexpr hn::RebindToSigned<FloatTag> kSums{};

  static constexpr size_t kPerVector = 4 * kLanes;

  template <class Stored>
  static HWY_INLINE Operand read(const std::byte* from) {
    return hn::Xor(load_raw(Tag(), from), hn::Set(Tag(), -128));
  }

  using Integers = hn::Vec<hn::RebindToSigned<FloatTag>>;
  /// As the instruction has them. In Highway's own type, GCC keeps every sum twice and spills half of them.
  using Sums = int32_t __attribute__((vector_size(kVectorBytes)));

  static HWY_INLINE Sums accumulate(Operand x, Operand w, Sums sums) {
    const auto unsigned_w = hn::BitCast(hn::RebindToUnsigned<Tag>(), w);
    return reinterpret_cast<Sums>(hn::SumOfMulQuadAccumulate(kSums, unsigned_w, x, finish(sums)).raw);
  }

  static HWY_INLINE Integers finish(Sums sums) { return Integers{reinterpret_cast<decltype(Integers::raw)>(sums)}; }
};

/// For one block of a row of int8 inputs. Those of all blocks follow the row's codes.
struct LaneTerms {
  float scales[kLanes];
  int32_t excess[kLanes];
};

HWY_INLINE LaneTerms* lane_terms(const Matrix& staged, size_t row, size_t column) {
  // What is left after the whole vectors is a block of its own.
  return reinterpret_cast<LaneTerms*>(staged.row(row) + round_up(staged.columns, kLineBytes)) +
         ceil_div(column, kColumnRun);
}

using Totals = hn::Vec<hn::FixedTag<float, kTileColumns>>;

/// Writes the first block's totals, and adds those of later ones.
HWY_INLINE void store_totals(Totals totals, bool adds, float* y, size_t columns) {
  const hn::DFromV<Totals> four;
  if (HWY_LIKELY(columns >= kTileColumns)) {
    hn::StoreU(adds ? hn::Add(hn::LoadU(four, y), totals) : totals, four, y);
  } else {
    hn::StoreN(adds ? hn::Add(hn::LoadN(four, y, columns), totals) : totals, four, y, columns);
  }
}

/// The same for columns that lie `spacing` apart.
HWY_INLINE void scatter_totals(Totals totals, bool adds, float* y, size_t columns, size_t spacing) {
  float each[kTileColumns];
  hn::StoreU(totals, hn::DFromV<Totals>(), each);
  PINTPOT_UNROLL
  for (size_t c = 0; c < kTileColumns; ++c, y += spacing) {
    if (HWY_LIKELY(c < columns)) *y = adds ? *y + each[c] : each[c];
  }
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
