#include "backends/cpu/matmul.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/matmul.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

/// The length of a block of k. Part of the arithmetic, so it cannot follow the cache's size.
constexpr size_t kBlockBytes = 4096;
constexpr size_t kLineBytes = 64;
/// From this many rows of x on, copying weights into aligned tiles pays for itself.
constexpr size_t kPackingRows = 52;
/// How far ahead of use weights are fetched: several times what memory delivers during one wait for it.
constexpr size_t kFetchAheadBytes = 16 * kKiB;

/// One register tile's work on one block of k.
struct Tile {
  const std::byte* x;
  size_t x_stride;
  std::array<const std::byte*, kTileColumns> w;
  size_t vectors;
  std::byte* y;
  size_t y_stride;
  size_t columns;
  bool adds;
  /// Memory to fetch meanwhile, and how far to move on with each vector.
  const std::byte* upcoming;
  size_t upcoming_step;
};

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

/// How a tile meets its weights.
enum class Access {
  /// As the checkpoint has them, as their only user, so that it fetches as much as it reads.
  kOnce,
  /// The same, sharing them and the fetching with other tiles.
  kShared,
  /// Vector by vector, in the order of use.
  kPacked,
};

template <class T, class Stored, Access kAccess, size_t kRows>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  using P = Product<T>;
  constexpr bool kPacked = kAccess == Access::kPacked;
  constexpr size_t kStep = kPacked ? kTileColumns * kVectorBytes : P::kPerVector * sizeof(Stored);
  constexpr size_t kLinesFetched =
      kPacked ? 1 : ceil_div(kTileColumns * kStep, (kAccess == Access::kOnce ? 1 : 2) * kLineBytes);
  Floats sums[kRows][kTileColumns];
  PINTPOT_UNROLL
  for (size_t i = 0; i < kRows * kTileColumns; ++i) sums[i / kTileColumns][i % kTileColumns] = hn::Zero(kFloats);

  const std::byte* upcoming = tile.upcoming;
  size_t v = 0;
  do {
    PINTPOT_UNROLL
    for (size_t line = 0; line < kLinesFetched; ++line) {
      __builtin_prefetch(upcoming + line * kLineBytes, 0, kPacked ? 2 : 3);
    }
    upcoming += tile.upcoming_step;
    typename P::Operand x[kRows];
    PINTPOT_UNROLL
    for (size_t r = 0; r < kRows; ++r) x[r] = P::template read<T>(tile.x + r * tile.x_stride + v * kVectorBytes);
    PINTPOT_UNROLL
    for (size_t c = 0; c < kTileColumns; ++c) {
      const auto w = P::template read<Stored>((kPacked ? tile.w[0] + c * kVectorBytes : tile.w[c]) + v * kStep);
      PINTPOT_UNROLL
      for (size_t r = 0; r < kRows; ++r) sums[r][c] = P::accumulate(x[r], w, sums[r][c]);
    }
  } while (++v < tile.vectors);

  const hn::FixedTag<float, kTileColumns> four;
  PINTPOT_UNROLL
  for (size_t r = 0; r < kRows; ++r) {
    auto* y = reinterpret_cast<float*>(tile.y + r * tile.y_stride);
    const auto totals = add_lanes(sums[r][0], sums[r][1], sums[r][2], sums[r][3]);
    if (HWY_LIKELY(tile.columns == kTileColumns)) {
      hn::StoreU(tile.adds ? hn::Add(hn::LoadU(four, y), totals) : totals, four, y);
    } else {
      hn::StoreN(tile.adds ? hn::Add(hn::LoadN(four, y, tile.columns), totals) : totals, four, y, tile.columns);
    }
  }
}

/// One thread's share of a product: some rows of x against some rows of one panel.
template <class T, class Stored>
class Share {
 public:
  Share(const Matrix& x, const Matrix& w, const Matrix& y) : x_(x), w_(w), y_(y) {}

  void compute(std::byte* scratch, size_t scratch_bytes) const {
    if (x_.rows < kPackingRows) {
      multiply_in_place();
    } else {
      multiply_packed(scratch, scratch_bytes);
    }
    if (x_.columns % kPerVector != 0) add_ragged_end();
  }

 private:
  static constexpr size_t kPerVector = Product<T>::kPerVector;
  static constexpr size_t kBlockVectors = kBlockBytes / kVectorBytes;
  static constexpr size_t kStoredVectorBytes = kPerVector * sizeof(Stored);

  size_t whole_vectors() const { return x_.columns / kPerVector; }

  /// The tile at row m of x and row n of w, from vector v on. Rows beyond w's last repeat it and are not stored.
  HWY_INLINE Tile tile_at(size_t m, size_t n, size_t v) const {
    Tile tile{.x = x_.row(m) + v * kVectorBytes,
              .x_stride = x_.stride,
              .vectors = std::min(kBlockVectors, whole_vectors() - v),
              .y = y_.row(m) + n * sizeof(float),
              .y_stride = y_.stride,
              .columns = std::min(kTileColumns, w_.rows - n),
              .adds = v > 0};
    for (size_t c = 0; c < kTileColumns; ++c) tile.w[c] = w_.row(std::min(n + c, w_.rows - 1)) + v * kStoredVectorBytes;
    return tile;
  }

  template <class Weight, Access kAccess>
  static HWY_INLINE void run(const Tile& tile, size_t height) {
    with_tile_rows(height, [&](auto rows) HWY_ATTR { multiply_tile<T, Weight, kAccess, rows()>(tile); });
  }

  /// Few rows: memory sets the pace, so read each weight once where it lies, and fetch the next rows meanwhile.
  void multiply_in_place() const {
    // Tiles are as even as can be, since a thin one at the end would wait on its loads.
    const size_t tiles = ceil_div(x_.rows, kTileRows);
    const size_t lowest = x_.rows / tiles;
    const size_t taller = x_.rows % tiles;
    const size_t step = ceil_div(kTileColumns * kStoredVectorBytes, tiles);
    for (size_t n = 0; n < w_.rows; n += kTileColumns) {
      const std::byte* upcoming = w_.row(n) + std::max(kTileColumns * w_.stride, kFetchAheadBytes);
      for (size_t v = 0; v < whole_vectors(); v += kBlockVectors) {
        Tile tile = tile_at(0, n, v);
        tile.upcoming_step = step;
        for (size_t i = 0; i < tiles; ++i) {
          const size_t height = lowest + (i < taller ? 1 : 0);
          tile.upcoming = std::exchange(upcoming, upcoming + step * tile.vectors);
          if (tiles == 1) {
            run<Stored, Access::kOnce>(tile, height);
          } else {
            run<Stored, Access::kShared>(tile, height);
          }
          tile.x += height * x_.stride;
          tile.y += height * y_.stride;
        }
      }
    }
  }

  /// Many rows: a slab of weights waits in the second-level cache, and a tile of x in the first.
  void multiply_packed(std::byte* scratch, size_t scratch_bytes) const {
    if (whole_vectors() == 0) return;
    const size_t row_bytes = std::min(kBlockVectors, whole_vectors()) * kVectorBytes;
    // The first slab cannot be fetched ahead, so with less of x to use it on it is kept smaller.
    const size_t slabs = ceil_div(w_.rows, round_down(std::min(scratch_bytes / row_bytes, x_.rows / 2), kTileColumns));
    const size_t slab_rows = round_up(ceil_div(w_.rows, slabs), kTileColumns);
    for (size_t v = 0; v < whole_vectors(); v += kBlockVectors) {
      for (size_t first = 0; first < w_.rows; first += slab_rows) {
        const size_t end = std::min(w_.rows, first + slab_rows);
        const bool starts_over = end == w_.rows && v + kBlockVectors < whole_vectors();
        pack(first, end, v, scratch);
        multiply_slab(first, end, v, scratch,
                      w_.row(starts_over ? 0 : end) + (starts_over ? v + kBlockVectors : v) * kStoredVectorBytes);
      }
    }
  }

  void pack(size_t first, size_t end, size_t v, std::byte* to) const {
    for (size_t n = first; n < end; n += kTileColumns) {
      const Tile tile = tile_at(0, n, v);
      for (size_t i = 0; i < tile.vectors; ++i) {
        PINTPOT_UNROLL
        for (size_t c = 0; c < kTileColumns; ++c, to += kVectorBytes) {
          const std::byte* from = tile.w[c] + i * kStoredVectorBytes;
          __builtin_prefetch(from + kTileColumns * w_.stride, 0, 2);
          store_raw(Product<T>::template read<Stored>(from), typename Product<T>::Tag(), to);
        }
      }
    }
  }

  /// Each tile fetches one row meanwhile: of the next tile of x, or in the last sweeps, of the next slab.
  void multiply_slab(size_t first, size_t end, size_t v, const std::byte* packed, const std::byte* next_slab) const {
    for (size_t m = 0; m < x_.rows; m += kTileRows) {
      const bool fetches_weights = x_.rows - m <= kTileColumns * kTileRows;
      Tile tile = tile_at(m, first, v);
      tile.w[0] = packed;
      tile.upcoming_step = fetches_weights ? kStoredVectorBytes : kVectorBytes;
      for (size_t n = first, index = 0; n < end; n += kTileColumns, ++index) {
        tile.columns = std::min(kTileColumns, end - n);
        tile.upcoming = fetches_weights ? std::exchange(next_slab, next_slab + w_.stride)
                                        : tile.x + (index < kTileRows ? (kTileRows + index) * x_.stride : 0);
        run<T, Access::kPacked>(tile, x_.rows - m);
        tile.w[0] += tile.vectors * kTileColumns * kVectorBytes;
        tile.y += kTileColumns * sizeof(float);
      }
    }
  }

  /// What is left of k after the whole vectors is a last block, padded with zeros.
  void add_ragged_end() const {
    const size_t count = x_.columns % kPerVector;
    std::byte x[kTileRows][kVectorBytes] = {};
    std::byte w[kTileColumns][kStoredVectorBytes] = {};
    for (size_t m = 0; m < x_.rows; m += kTileRows) {
      for (size_t r = 0; r < std::min(kTileRows, x_.rows - m); ++r) {
        std::memcpy(x[r], x_.row(m + r) + whole_vectors() * kVectorBytes, count * sizeof(T));
      }
      for (size_t n = 0; n < w_.rows; n += kTileColumns) {
        Tile tile = tile_at(m, n, whole_vectors());
        for (size_t c = 0; c < kTileColumns; ++c) {
          std::memcpy(w[c], tile.w[c], count * sizeof(Stored));
          tile.w[c] = w[c];
        }
        tile.x = tile.upcoming = x[0];
        tile.x_stride = kVectorBytes;
        tile.vectors = 1;
        run<Stored, Access::kOnce>(tile, x_.rows - m);
      }
    }
  }

  const Matrix x_;
  const Matrix w_;
  const Matrix y_;
};

}  // namespace

void multiply_share(const Matrix& x, const Matrix& w, const Matrix& y, std::byte* scratch, size_t scratch_bytes) {
  with_operand_type(x.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    with_type(w.dtype, [&]<class Stored>(std::type_identity<Stored>)
                           HWY_ATTR { Share<T, Stored>(x, w, y).compute(scratch, scratch_bytes); });
  });
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(multiply_share);

void multiply(const Matrix& x, std::span<const Matrix> panels, const Matrix& y, const Workers& workers) {
  constexpr size_t kColumnGrain = 16;  // A cache line of y, so that no two threads write to one.
  constexpr size_t kRowGrain = 60;
  constexpr size_t kMostSharesEach = 8;
  constexpr size_t kSmallestSharedWork = 32 * kKiB;
  const size_t threads = x.rows * y.columns * x.columns < kSmallestSharedWork ? 1 : workers.pool.size();
  // Several shares a thread even out cores of unequal speed, while each still has a few slabs.
  const size_t bytes = y.columns * std::min<size_t>(panels[0].stride, 4 * kKiB);
  const size_t shares = threads * std::min(ceil_div(bytes, threads * 4 * workers.scratch_bytes_each), kMostSharesEach);
  const size_t columns = round_up(ceil_div(y.columns, shares), kColumnGrain);
  const size_t column_shares = ceil_div(y.columns, columns);
  const size_t rows = round_up(ceil_div(x.rows, ceil_div(threads, column_shares)), kRowGrain);

  // By value, so that another core gets all it needs from neighbouring cache lines.
  workers.pool.run(column_shares * ceil_div(x.rows, rows), [=](size_t index, size_t worker) {
    const size_t m = index / column_shares * rows;
    const size_t height = std::min(rows, x.rows - m);
    const size_t begin = index % column_shares * columns;
    size_t panel_begin = 0;
    for (const Matrix& panel : panels) {
      const size_t first = std::max(begin, panel_begin);
      const size_t end = std::min(begin + columns, panel_begin + panel.rows);
      if (first < end) {
        HWY_DYNAMIC_DISPATCH(multiply_share)(x.slice_rows(m, height),
                                             panel.slice_rows(first - panel_begin, end - first),
                                             y.slice_rows(m, height).slice_columns(first, end - first),
                                             workers.scratch_of(worker), workers.scratch_bytes_each);
      }
      panel_begin += panel.rows;
    }
  });
}

}  // namespace pintpot::cpu
#endif
