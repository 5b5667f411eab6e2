#include "backends/cpu/low_rank.h"

#include <algorithm>

#include "backends/cpu/rowwise.h"
#include "backends/cpu/targets.h"
#include "os/machine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/low_rank.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/random-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kStripColumns = PackedFactor::kStripColumns;
constexpr size_t kTileWidth = kTileColumns * kLanes;
constexpr size_t kLineBytes = 64;

using TileSums = float[kTileRows][kTileWidth];

/// Values that T holds exactly, but for f16's subnormals, which are left a finer grid.
template <class T>
HWY_INLINE Floats stochastically_rounded(Floats values, uint64_t key, size_t first) {
  if constexpr (std::is_same_v<T, float>) {
    return values;
  } else {
    constexpr int kDroppedBits = std::is_same_v<T, Bf16> ? 16 : 13;
    const Words noisy =
        hn::Add(hn::BitCast(kWords, values), hn::ShiftRight<32 - kDroppedBits>(random_words(key, first)));
    return hn::BitCast(kFloats, hn::And(noisy, hn::Set(kWords, ~0U << kDroppedBits)));
  }
}

/// One register tile of left * right. Rows beyond the last of `left` repeat it.
HWY_NOINLINE void multiply_tile(const Matrix& left, size_t first_row, const float* right, TileSums& out) {
  const float* rows[kTileRows];
  Floats sums[kTileRows][kTileColumns];
  PINTPOT_UNROLL
  for (size_t r = 0; r < kTileRows; ++r) {
    rows[r] = left.row<float>(std::min(first_row + r, left.rows - 1));
    PINTPOT_UNROLL
    for (size_t c = 0; c < kTileColumns; ++c) sums[r][c] = hn::Zero(kFloats);
  }
  size_t k = 0;
  do {
    Floats x[kTileRows];
    PINTPOT_UNROLL
    for (size_t r = 0; r < kTileRows; ++r) x[r] = hn::Set(kFloats, rows[r][k]);
    PINTPOT_UNROLL
    for (size_t c = 0; c < kTileColumns; ++c) {
      const Floats w = hn::LoadU(kFloats, right + k * kStripColumns + c * kLanes);
      PINTPOT_UNROLL
      for (size_t r = 0; r < kTileRows; ++r) sums[r][c] = hn::MulAdd(x[r], w, sums[r][c]);
    }
  } while (++k < left.columns);
  PINTPOT_UNROLL
  for (size_t r = 0; r < kTileRows; ++r) {
    PINTPOT_UNROLL
    for (size_t c = 0; c < kTileColumns; ++c) hn::Store(sums[r][c], kFloats, out[r] + c * kLanes);
  }
}

/// Columns [begin, end) of every row, while their part of the right factor waits in the second-level cache.
template <class From, class To>
void update_columns(const Matrix base, const Matrix& left, const PackedFactor right, float scale,
                    const RoundingNoise noise, const Matrix y, size_t begin, size_t end) {
  HWY_ALIGN TileSums sums;
  for (size_t m = 0; m < y.rows; m += kTileRows) {
    const size_t height = std::min(kTileRows, y.rows - m);
    for (size_t n = begin; n < end; n += kTileWidth) {
      multiply_tile(left, m, right.data + round_down(n, kStripColumns) * right.rank + n % kStripColumns, sums);
      for (size_t r = 0; r < height; ++r) {
        const std::byte* in = base.row(m + r) + n * sizeof(From);
        std::byte* out = y.row(m + r) + n * sizeof(To);
        // The rows come straight from the disk, so no cache has them: fetch those of the tile below.
        for (size_t at = 0; at < kTileWidth * sizeof(From); at += kLineBytes) {
          __builtin_prefetch(in + kTileRows * base.stride + at, 0, 2);
        }
        for (size_t at = 0; at < kTileWidth * sizeof(To); at += kLineBytes) {
          __builtin_prefetch(out + kTileRows * y.stride + at, 0, 2);
        }
        const size_t first = noise.first + (m + r) * y.columns + n;
        const auto finish = [&](size_t i, size_t count) HWY_ATTR {
          const Floats sum = hn::Load(kFloats, sums[r] + i);
          const Floats exact = hn::MulAdd(sum, hn::Set(kFloats, scale), load<From>(in, i, count));
          const Floats rounded = stochastically_rounded<To>(exact, noise.key, first + i);
          store<To>(hn::IfThenElse(hn::Eq(sum, hn::Zero(kFloats)), exact, rounded), out, i, count);
        };
        if (HWY_LIKELY(n + kTileWidth <= end)) {
          PINTPOT_UNROLL
          for (size_t c = 0; c < kTileColumns; ++c) finish(c * kLanes, kLanes);
        } else {
          for_each_vector(end - n, finish);
        }
      }
    }
  }
}

}  // namespace

void add_low_rank(const Matrix& base, const Matrix& left, const PackedFactor& right, float scale, RoundingNoise noise,
                  const Matrix& y, size_t columns_at_once) {
  with_type(base.dtype, [&]<class From>(std::type_identity<From>) HWY_ATTR {
    with_type(y.dtype, [&]<class To>(std::type_identity<To>) HWY_ATTR {
      for (size_t n = 0; n < y.columns; n += columns_at_once) {
        update_columns<From, To>(base, left, right, scale, noise, y, n, std::min(y.columns, n + columns_at_once));
      }
    });
  });
}

void round_stochastically(const Matrix& x, DType type, RoundingNoise noise, const Matrix& y) {
  with_type(type, [&]<class Grid>(std::type_identity<Grid>) HWY_ATTR {
    for (size_t r = 0; r < y.rows; ++r) {
      for_each_vector(y.columns, [&](size_t i, size_t n) HWY_ATTR {
        const Floats exact = load<float>(x.row(r), i, n);
        // A NaN's payload could carry into its sign.
        const Floats rounded = hn::IfThenElse(
            hn::IsNaN(exact), exact, stochastically_rounded<Grid>(exact, noise.key, noise.first + r * y.columns + i));
        y.dtype == type ? store<Grid>(rounded, y.row(r), i, n) : store<float>(rounded, y.row(r), i, n);
      });
    }
  });
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(add_low_rank);
HWY_EXPORT(round_stochastically);

void round_stochastically(const Matrix& x, DType type, RoundingNoise noise, const Matrix& y) {
  HWY_DYNAMIC_DISPATCH(round_stochastically)(x, type, noise, y);
}

void PackedFactor::set_rows(size_t first, const Matrix& rows) const {
  for (size_t n = 0; n < columns; n += kStripColumns) {
    float* strip = data + n * rank + first * kStripColumns;
    const size_t width = std::min(kStripColumns, columns - n);
    if (width < kStripColumns) std::fill_n(strip, rows.rows * kStripColumns, 0.0F);
    convert(rows.slice_columns(n, width),
            {reinterpret_cast<std::byte*>(strip), DType::kF32, rows.rows, width, kStripColumns * sizeof(float)});
  }
}

void add_low_rank(const Matrix& base, const Matrix& left, const PackedFactor& right, float scale, RoundingNoise noise,
                  const Matrix& y) {
  static const size_t room = core_cache_bytes() / 4;
  const size_t columns = round_up(ceil_div(room, right.rank * sizeof(float)), PackedFactor::kStripColumns);
  HWY_DYNAMIC_DISPATCH(add_low_rank)(base, left, right, scale, noise, y, columns);
}

}  // namespace pintpot::cpu
#endif
