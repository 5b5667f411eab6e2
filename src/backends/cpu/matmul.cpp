#include "backends/cpu/matmul.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/decode.h"
#include "backends/cpu/integer/matmul.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/matmul.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

/// From this many rows of x on, copying weights into aligned tiles pays for itself.
constexpr size_t kPackingRows = 52;

/// Stands for the stored type of weights that only decode_vectors() can read.
struct Encoded {};

template <class T>
constexpr bool kIsInt8 = std::is_same_v<T, int8_t>;
template <class T>
using DotProductOf = std::conditional_t<kIsInt8<T>, Int8Matmul, DotProduct<std::conditional_t<kIsInt8<T>, float, T>>>;

/// One register tile's work on one block of k.
struct Tile {
  const std::byte* x;
  size_t x_stride;
  std::array<const std::byte*, kTileColumns> w;
  size_t vectors;
  std::byte* y;
  size_t y_stride;
  size_t columns;
  /// For Access::kStreams, from one of those columns of y to the next.
  size_t spacing;
  bool adds;
  /// Memory to fetch meanwhile, and how far to move on with each vector.
  const std::byte* upcoming;
  size_t upcoming_step;
  /// For int8: how far a row's LaneTerms lie from its `x`, and the weights' scales.
  size_t terms_offset;
  const float* w_scales;
};

/// How a tile meets its weights.
enum class Access {
  /// As the checkpoint has them, as their only user, from four long streams that it fetches ahead.
  kStreams,
  /// As the checkpoint has them, sharing them and the fetching with other tiles.
  kShared,
  /// Vector by vector, in the order of use.
  kPacked,
};

template <class T, class Stored, Access kAccess, size_t kRows>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  using P = DotProductOf<T>;
  constexpr bool kPacked = kAccess == Access::kPacked;
  constexpr size_t kStep = kPacked ? kTileColumns * kVectorBytes : P::kPerVector * sizeof(Stored);
  constexpr size_t kLinesFetched = kPacked                      ? 1
                                   : kAccess == Access::kShared ? ceil_div(kTileColumns * kStep, 2 * kLineBytes)
                                                                : 0;
  using Sums = std::conditional_t<kIsInt8<T>, Int8Matmul::Sums, Floats>;
  Sums sums[kRows][kTileColumns];
  PINTPOT_UNROLL
  for (size_t i = 0; i < kRows * kTileColumns; ++i) sums[i / kTileColumns][i % kTileColumns] = Sums{};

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
    for (size_t r = 0; r < kRows; ++r)
      x[r] = load_raw(typename P::Tag(), tile.x + r * tile.x_stride + v * kVectorBytes);
    PINTPOT_UNROLL
    for (size_t c = 0; c < kTileColumns; ++c) {
      for (size_t byte = 0; kAccess == Access::kStreams && byte < kStep; byte += kLineBytes) {
        __builtin_prefetch(tile.w[c] + v * kStep + kKiB + byte);
      }
      const auto w = kPacked ? load_raw(typename P::Tag(), tile.w[0] + c * kVectorBytes + v * kStep)
                             : P::template read<Stored>(tile.w[c] + v * kStep);
      PINTPOT_UNROLL
      for (size_t r = 0; r < kRows; ++r) sums[r][c] = P::accumulate(x[r], w, sums[r][c]);
    }
  } while (++v < tile.vectors);

  PINTPOT_UNROLL
  for (size_t r = 0; r < kRows; ++r) {
    Totals totals;
    if constexpr (kIsInt8<T>) {
      const auto* terms = reinterpret_cast<const LaneTerms*>(tile.x + r * tile.x_stride + tile.terms_offset);
      const Floats scales = hn::LoadU(kFloats, terms->scales);
      const auto excess = hn::LoadU(P::kSums, terms->excess);
      const auto scaled = [=](Sums sum) PINTPOT_INLINE_LAMBDA {
        return hn::Mul(to_floats(P::finish(sum - reinterpret_cast<Sums>(excess.raw))), scales);
      };
      totals = hn::Mul(add_lanes(scaled(sums[r][0]), scaled(sums[r][1]), scaled(sums[r][2]), scaled(sums[r][3])),
                       hn::LoadU(hn::DFromV<Totals>(), tile.w_scales));
    } else {
      totals = add_lanes(sums[r][0], sums[r][1], sums[r][2], sums[r][3]);
    }
    auto* y = reinterpret_cast<float*>(tile.y + r * tile.y_stride);
    if constexpr (kAccess != Access::kStreams) {
      store_totals(totals, tile.adds, y, tile.columns);
    } else {
      scatter_totals(totals, tile.adds, y, tile.columns, tile.spacing);
    }
  }
}

/// One thread's share of a matmul: some rows of x against some rows of one panel.
template <class T, class Stored>
class Share {
 public:
  Share(const Matrix& x, const Panel& w, const Matrix& y) : x_(x), w_(w), y_(y) {}

  void compute(std::byte* scratch, size_t scratch_bytes) {
    if constexpr (kIsInt8<T>) {
      std::fill_n(w_scales_ + w_.rows, kTileColumns, 0);
      read_row_scales(w_, w_scales_);
    }
    if constexpr (!kIsEncoded) {
      if (x_.rows <= kTileRows) {
        multiply_streams();
      } else if (x_.rows < kPackingRows) {
        multiply_in_place();
      }
    }
    if (kIsEncoded || x_.rows >= kPackingRows) multiply_packed(scratch, scratch_bytes);
    if (w_.columns % kPerVector != 0) add_ragged_end(scratch);
  }

  static constexpr size_t kMostRows = kIsInt8<T> ? 2048 : SIZE_MAX;

 private:
  static constexpr bool kIsEncoded = std::is_same_v<Stored, Encoded>;
  /// What the weights are once they can be addressed one by one.
  using Element = std::conditional_t<kIsEncoded, T, Stored>;
  static constexpr size_t kPerVector = DotProductOf<T>::kPerVector;
  static constexpr size_t kBlockVectors = kBlockColumns<T> / kPerVector;
  static constexpr size_t kStoredVectorBytes = kPerVector * sizeof(Element);

  size_t whole_vectors() const { return w_.columns / kPerVector; }
  size_t stride() const { return w_.stride_bits / 8; }
  size_t column_of(size_t v) const { return w_.first_column + v * kPerVector; }
  /// Rows beyond w's last repeat it and are not stored.
  size_t row_of(size_t n) const { return w_.first_row + std::min(n, w_.rows - 1); }
  const std::byte* weights_at(size_t n, size_t v) const {
    return codes_at(w_, row_of(n)) + column_of(v) * sizeof(Element);
  }

  /// The tile at row m of x and row n of w, from vector v on.
  HWY_INLINE Tile tile_at(size_t m, size_t n, size_t v) const {
    Tile tile{.x = x_.row(m) + column_of(v) * sizeof(T),
              .x_stride = x_.stride,
              .vectors = std::min(kBlockVectors, whole_vectors() - v),
              .y = y_.row(m) + n * sizeof(float),
              .y_stride = y_.stride,
              .columns = std::min(kTileColumns, w_.rows - n),
              .adds = column_of(v) > 0};
    if constexpr (kIsInt8<T>) {
      tile.terms_offset = reinterpret_cast<const std::byte*>(lane_terms(x_, m, column_of(v))) - tile.x;
      tile.w_scales = w_scales_ + n;
    }
    return tile;
  }

  template <class Weight, Access kAccess>
  static HWY_INLINE void run(const Tile& tile, size_t height) {
    with_tile_rows(height, [&](auto rows) HWY_ATTR { multiply_tile<T, Weight, kAccess, rows()>(tile); });
  }

  /// One tile of rows: it takes a row from each quarter of w, since four long streams arrive faster than one.
  void multiply_streams() const {
    const size_t spacing = ceil_div(w_.rows, kTileColumns);
    for (size_t n = 0; n < spacing; ++n) {
      float w_scales[kTileColumns];
      for (size_t c = 0; kIsInt8<T> && c < kTileColumns; ++c) w_scales[c] = w_scales_[n + c * spacing];
      for (size_t v = 0; v < whole_vectors(); v += kBlockVectors) {
        Tile tile = tile_at(0, n, v);
        for (size_t c = 0; c < kTileColumns; ++c) tile.w[c] = weights_at(n + c * spacing, v);
        tile.columns = n + (kTileColumns - 1) * spacing < w_.rows ? kTileColumns : ceil_div(w_.rows - n, spacing);
        tile.spacing = spacing;
        tile.w_scales = w_scales;
        run<Stored, Access::kStreams>(tile, x_.rows);
      }
    }
  }

  /// Few rows: memory sets the pace, so read each weight once where it lies, and fetch the next rows meanwhile.
  void multiply_in_place() const {
    // Tiles are as even as can be, since a thin one at the end would wait on its loads.
    const size_t tiles = ceil_div(x_.rows, kTileRows);
    const size_t lowest = x_.rows / tiles;
    const size_t taller = x_.rows % tiles;
    const size_t step = ceil_div(kTileColumns * kStoredVectorBytes, tiles);
    for (size_t n = 0; n < w_.rows; n += kTileColumns) {
      const std::byte* upcoming = ahead_of(w_, w_.first_row + n) + w_.first_column * sizeof(Stored);
      for (size_t v = 0; v < whole_vectors(); v += kBlockVectors) {
        Tile tile = tile_at(0, n, v);
        for (size_t c = 0; c < kTileColumns; ++c) tile.w[c] = weights_at(n + c, v);
        tile.upcoming_step = step;
        for (size_t i = 0; i < tiles; ++i) {
          const size_t height = lowest + (i < taller ? 1 : 0);
          tile.upcoming = std::exchange(upcoming, upcoming + step * tile.vectors);
          run<Stored, Access::kShared>(tile, height);
          tile.x += height * x_.stride;
          tile.y += height * y_.stride;
        }
      }
    }
  }

  /// Many rows: a slab of weights waits in the second-level cache, and a tile of x in the first. For few rows of x,
  /// weights are decoded a tile at a time, and stay in the first.
  void multiply_packed(std::byte* scratch, size_t scratch_bytes) const {
    if (whole_vectors() == 0) return;
    const size_t row_bytes = std::min(kBlockVectors, whole_vectors()) * kVectorBytes;
    // The first slab cannot be fetched ahead, so with less of x to use it on it is kept smaller.
    const size_t most = x_.rows <= 2 * kTileRows ? kTileColumns : std::min(scratch_bytes / row_bytes, x_.rows / 2);
    const size_t slabs = ceil_div(w_.rows, std::max(round_down(most, kTileColumns), kTileColumns));
    const size_t slab_rows = round_up(ceil_div(w_.rows, slabs), kTileColumns);
    for (size_t v = 0; v < whole_vectors(); v += kBlockVectors) {
      for (size_t first = 0; first < w_.rows; first += slab_rows) {
        const size_t end = std::min(w_.rows, first + slab_rows);
        const bool starts_over = end == w_.rows && v + kBlockVectors < whole_vectors();
        pack(first, end, v, scratch);
        multiply_slab(first, end, v, scratch, starts_over ? weights_at(0, v + kBlockVectors) : weights_at(end, v));
      }
    }
  }

  void pack(size_t first, size_t end, size_t v, std::byte* to) const {
    const size_t vectors = std::min(kBlockVectors, whole_vectors() - v);
    for (size_t n = first; n < end; n += kTileColumns, to += vectors * kTileColumns * kVectorBytes) {
      if constexpr (kIsEncoded) {
        // A short tile's other columns hold whatever was there, and are not stored.
        const Panel rows = w_.slice_rows(n, std::min(kTileColumns, end - n));
        decode_vectors(rows.slice_columns(v * kPerVector, vectors * kPerVector), x_.dtype, to, kVectorBytes,
                       kTileColumns * kVectorBytes);
      } else {
        const std::array rows{weights_at(n, v), weights_at(n + 1, v), weights_at(n + 2, v), weights_at(n + 3, v)};
        const size_t ahead = kTileColumns * stride();
        for (size_t i = 0; i < vectors; ++i) {
          PINTPOT_UNROLL
          for (size_t c = 0; c < kTileColumns; ++c) {
            const std::byte* from = rows[c] + i * kStoredVectorBytes;
            __builtin_prefetch(from + ahead, 0, 2);
            store_raw(DotProductOf<T>::template read<Stored>(from), typename DotProductOf<T>::Tag(),
                      to + (i * kTileColumns + c) * kVectorBytes);
          }
        }
      }
    }
  }

  /// Each tile fetches one row meanwhile: of the next tile of x, or in the last sweeps, of the next slab.
  void multiply_slab(size_t first, size_t end, size_t v, const std::byte* packed, const std::byte* next_slab) const {
    for (size_t m = 0; m < x_.rows; m += kTileRows) {
      const bool fetches_weights = !kIsEncoded && x_.rows - m <= kTileColumns * kTileRows;
      Tile tile = tile_at(m, first, v);
      tile.w[0] = packed;
      tile.upcoming_step = fetches_weights ? kStoredVectorBytes : kVectorBytes;
      for (size_t n = first, index = 0; n < end; n += kTileColumns, ++index) {
        tile.columns = std::min(kTileColumns, end - n);
        tile.upcoming = fetches_weights ? std::exchange(next_slab, next_slab + stride())
                                        : tile.x + (index < kTileRows ? (kTileRows + index) * x_.stride : 0);
        run<T, Access::kPacked>(tile, x_.rows - m);
        tile.w[0] += tile.vectors * kTileColumns * kVectorBytes;
        tile.y += kTileColumns * sizeof(float);
        if constexpr (kIsInt8<T>) tile.w_scales += kTileColumns;
      }
    }
  }

  /// What is left of k after the whole vectors is a last block, padded with zeros, as staged inputs already are.
  void add_ragged_end(std::byte* scratch) const {
    constexpr size_t kRowsAtOnce = kMinScratchBytes / 4 / kStoredVectorBytes;
    const size_t count = w_.columns % kPerVector;
    std::byte x[kTileRows][kVectorBytes] = {};
    for (size_t first = 0; first < w_.rows; first += kRowsAtOnce) {
      const size_t rows = std::min(kRowsAtOnce, w_.rows - first);
      copy_ragged_ends(first, rows, scratch);
      for (size_t m = 0; m < x_.rows; m += kTileRows) {
        Tile tile = tile_at(m, first, whole_vectors());
        if constexpr (!kIsInt8<T>) {
          for (size_t r = 0; r < std::min(kTileRows, x_.rows - m); ++r) {
            std::memcpy(x[r], tile.x + r * x_.stride, count * sizeof(T));
          }
          tile.x = x[0];
          tile.x_stride = kVectorBytes;
        }
        tile.upcoming = tile.x;
        tile.vectors = 1;
        for (size_t n = 0; n < rows; n += kTileColumns) {
          for (size_t c = 0; c < kTileColumns; ++c) tile.w[c] = scratch + (n + c) * kStoredVectorBytes;
          tile.columns = std::min(kTileColumns, rows - n);
          run<Element, Access::kShared>(tile, x_.rows - m);
          tile.y += kTileColumns * sizeof(float);
          if constexpr (kIsInt8<T>) tile.w_scales += kTileColumns;
        }
      }
    }
  }

  /// A vector for each row, in whole tiles.
  void copy_ragged_ends(size_t first, size_t rows, std::byte* to) const {
    const size_t count = w_.columns % kPerVector;
    std::memset(to, 0, round_up(rows, kTileColumns) * kStoredVectorBytes);
    if constexpr (kIsEncoded) {
      Panel ends = w_.slice_rows(first, rows).slice_columns(w_.columns - count, count);
      ends.positions = nullptr;  // The inputs are in stored order too.
      cpu::decode(ends, {to, x_.dtype, rows, count, kStoredVectorBytes});
    } else {
      // Unlike memcpy(), these loads wait for memory together. The zeros that run over are written again.
      const size_t bytes = count * sizeof(Stored);
      for (size_t n = 0; n < rows; ++n, to += kStoredVectorBytes) {
        const std::byte* from = weights_at(first + n, whole_vectors());
        for (size_t at = 0; at < bytes; at += kVectorBytes)
          store_raw(some_words(from + at, bytes - at), kWords, to + at);
      }
    }
  }

  const Matrix x_;
  const Panel& w_;
  const Matrix y_;
  float w_scales_[kIsInt8<T> ? kMostRows + kTileColumns : 1];
};

}  // namespace

void multiply_share(const Matrix& x, const Panel& w, const Matrix& y, std::byte* scratch, size_t scratch_bytes) {
  if (x.dtype == DType::kI16 || (x.dtype == DType::kI8 && !has_row_scales(*w.encoding, x.columns))) {
    return cpu::multiply_integers(x, w, y, {scratch, scratch_bytes});
  }
  if (x.dtype == DType::kI8) {
    using Int8Share = Share<int8_t, int8_t>;
    for (size_t n = 0; n < w.rows; n += Int8Share::kMostRows) {
      const size_t rows = std::min(Int8Share::kMostRows, w.rows - n);
      Int8Share(x, w.slice_rows(n, rows), y.slice_columns(n, rows)).compute(scratch, scratch_bytes);
    }
    return;
  }
  with_operand_type(x.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    if (w.encoding->layout == Layout::kPlain) {
      with_type(w.dtype, [&]<class Stored>(std::type_identity<Stored>)
                             HWY_ATTR { Share<T, Stored>(x, w, y).compute(scratch, scratch_bytes); });
    } else if (x.rows > 1 || !multiply_encoded_row(x, w, y.row<float>(0))) {
      Share<T, Encoded>(x, w, y).compute(scratch, scratch_bytes);
    }
  });
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(multiply_share);

void multiply(const Matrix& x, std::span<const Panel> panels, const Matrix& y, const Workers& workers) {
  constexpr size_t kColumnGrain = 16;  // A cache line of y, so that no two threads write to one.
  constexpr size_t kRowGrain = 60;
  constexpr size_t kMostSharesEach = 8;
  constexpr size_t kSmallestSharedWork = 32 * kKiB;
  const size_t threads = x.rows * y.columns * panels[0].columns < kSmallestSharedWork ? 1 : workers.pool.size();
  // Several shares a thread even out cores of unequal speed, while each still has a few slabs.
  const size_t bytes = y.columns * std::min<size_t>(panels[0].columns * dtype_bytes(x.dtype), 4 * kKiB);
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
    for (const Panel& panel : panels) {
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
