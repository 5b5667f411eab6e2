// The matmul that every backward kernel is made of. Cells of the left side are broadcast against vectors of the right,
// so lanes are never added up: each element is summed strictly in order, and a sum may be cut between any two cells.
#if defined(PINTPOT_CPU_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PINTPOT_CPU_BLOCKS_INL_H
#undef PINTPOT_CPU_BLOCKS_INL_H
#else
#define PINTPOT_CPU_BLOCKS_INL_H
#endif

#include <algorithm>

#include "backends/cpu/training/shares.h"
#include "backends/cpu/vectors-inl.h"
#include "tensor/matrix.h"
#include "util/size.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {

constexpr size_t kCell = sizeof(float);
/// The width of a full register tile, and the height of one that is a single vector wide.
constexpr size_t kStrip = kTileColumns * kLanes;
constexpr size_t kTallRows = 2 * kTileRows;

/// Brings bytes into the second-level cache.
HWY_INLINE void fetch(const std::byte* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += 64) __builtin_prefetch(from + at, 0, 2);
}

/// Runs of memory for a register tile to fetch, one with each step. Fetched all at once, they would hold it up.
struct Upcoming {
  static constexpr size_t kRunBytes = kStrip * kCell;
  static constexpr size_t kMostRuns = 512;
  const std::byte* runs[kMostRuns];
  size_t count = 0;

  HWY_INLINE void add(const std::byte* from, size_t bytes) {
    for (size_t at = 0; at < bytes && count < kMostRuns; at += kRunBytes) runs[count++] = from + at;
  }
  HWY_INLINE void fetch_rest() {
    while (count > 0) fetch(runs[--count], kRunBytes);
  }
};

/// Works through an Upcoming, which may be null, from a register.
class Fetcher {
 public:
  explicit Fetcher(Upcoming* upcoming) : upcoming_(upcoming), left_(upcoming != nullptr ? upcoming->count : 0) {}
  ~Fetcher() {
    if (upcoming_ != nullptr) upcoming_->count = left_;
  }

  HWY_INLINE void step() {
    if (left_ > 0) fetch(upcoming_->runs[--left_], Upcoming::kRunBytes);
  }

 private:
  Upcoming* upcoming_;
  size_t left_;
};

/// out [rows, columns] = start + left [rows, depth] * right [depth, columns]
struct Block {
  /// Cell k of row r is at left + r * left_stride + k * left_step.
  const std::byte* left;
  size_t left_stride;
  size_t left_step;
  /// Cell k of all columns is at right + k * right_step. Whole vectors are read, and half a cell is padded with zero.
  const std::byte* right;
  size_t right_step;
  size_t depth;
  /// In f32. Null stands for zeros, and it may be `out`.
  const std::byte* start;
  size_t start_stride;
  std::byte* out;
  size_t out_stride;
  size_t rows;
  size_t columns;
  Upcoming* upcoming = nullptr;

  void add_to_out() {
    start = out;
    start_stride = out_stride;
  }
};

/// Whole cells and vectors only. Rows beyond the last repeat it.
template <class T, size_t kRows, size_t kVectors>
HWY_NOINLINE void multiply_cells(const Block& block, size_t first_row, size_t column) {
  using P = DotProduct<T>;
  const size_t rows = block.rows - first_row;
  const std::byte* left[kRows] = {block.left + first_row * block.left_stride};
  PINTPOT_UNROLL
  for (size_t r = 1; r < kRows; ++r) left[r] = left[r - 1] + (r < rows ? block.left_stride : 0);
  Floats sums[kRows][kVectors];
  PINTPOT_UNROLL
  for (size_t i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(kFloats);
  if (block.start != nullptr) {
    const std::byte* start = block.start + first_row * block.start_stride + column * kCell;
    PINTPOT_UNROLL
    for (size_t r = 0; r < kRows; ++r, start += r < rows ? block.start_stride : 0) {
      PINTPOT_UNROLL
      for (size_t c = 0; c < kVectors; ++c) sums[r][c] = load<float>(start, c * kLanes);
    }
  }
  const std::byte* right = block.right + column * kCell;
  const size_t left_step = block.left_step;
  const size_t right_step = block.right_step;
  const size_t end = block.depth / P::kPerCell * left_step;
  size_t at = 0;
  Fetcher fetcher(kVectors == kTileColumns ? block.upcoming : nullptr);
  do {
    fetcher.step();
    typename P::Operand vectors[kVectors];
    PINTPOT_UNROLL
    for (size_t c = 0; c < kVectors; ++c) vectors[c] = P::template read<T>(right + c * kVectorBytes);
    PINTPOT_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      const auto cell = P::broadcast_cell(left[r] + at);
      PINTPOT_UNROLL
      for (size_t c = 0; c < kVectors; ++c) sums[r][c] = P::accumulate(cell, vectors[c], sums[r][c]);
    }
    right += right_step;
    at += left_step;
  } while (at != end);
  const size_t out_stride = block.out_stride;
  std::byte* out = block.out + first_row * out_stride + column * kCell;
  PINTPOT_UNROLL
  for (size_t r = 0; r < kRows; ++r, out += r < rows ? out_stride : 0) {
    PINTPOT_UNROLL
    for (size_t c = 0; c < kVectors; ++c) store<float>(sums[r][c], out, c * kLanes);
  }
}

template <class T>
HWY_NOINLINE void multiply_edges(const Block& block);

template <class T>
HWY_INLINE void multiply_block(const Block& block) {
  if (HWY_UNLIKELY(block.columns % kLanes != 0 || block.depth % DotProduct<T>::kPerCell != 0)) {
    return multiply_edges<T>(block);
  }
  constexpr size_t kLowRows = kTileRows * 2 / 3;
  size_t column = 0;
  for (; column + kStrip <= block.columns; column += kStrip) {
    size_t row = 0;
    for (; row + kLowRows < block.rows; row += kTileRows)
      multiply_cells<T, kTileRows, kTileColumns>(block, row, column);
    if (row < block.rows) multiply_cells<T, kLowRows, kTileColumns>(block, row, column);
  }
  if (column + 2 * kLanes <= block.columns) {
    for (size_t row = 0; row < block.rows; row += kTileRows) multiply_cells<T, kTileRows, 2>(block, row, column);
    column += 2 * kLanes;
  }
  if (column < block.columns) {
    for (size_t row = 0; row < block.rows; row += kTallRows) multiply_cells<T, kTallRows, 1>(block, row, column);
  }
}

/// A last half cell or part of a vector goes through padded copies.
template <class T>
HWY_NOINLINE void multiply_edges(const Block& block) {
  const bool has_half_cell = block.depth % DotProduct<T>::kPerCell != 0;
  Block whole = block;
  if (has_half_cell) {
    whole.depth = block.depth - 1;
  } else {
    whole.columns = round_down(block.columns, kLanes);
  }
  if (whole.depth > 0) multiply_block<T>(whole);

  for (size_t first = 0; first < block.rows; first += kTallRows) {
    Block edge = block;
    edge.rows = std::min(kTallRows, block.rows - first);
    edge.left += first * block.left_stride;
    edge.out += first * block.out_stride;
    if (block.start != nullptr) edge.start += first * block.start_stride;
    std::byte padded[kTallRows][kVectorBytes] = {};
    if (has_half_cell) {
      const size_t cell = whole.depth / 2;
      for (size_t r = 0; r < edge.rows; ++r) {
        std::memcpy(padded[r], edge.left + r * block.left_stride + cell * block.left_step, sizeof(T));
      }
      edge.left = padded[0];
      edge.left_stride = kVectorBytes;
      edge.right += cell * block.right_step;
      edge.depth = 2;
      if (whole.depth > 0) edge.add_to_out();
      multiply_block<T>(edge);
      continue;
    }
    const size_t offset = whole.columns * kCell;
    const size_t bytes = block.columns * kCell - offset;
    for (size_t r = 0; r < edge.rows && block.start != nullptr; ++r) {
      std::memcpy(padded[r], edge.start + r * block.start_stride + offset, bytes);
    }
    edge.right += offset;
    edge.columns = kLanes;
    edge.out = padded[0];
    edge.out_stride = kVectorBytes;
    edge.add_to_out();
    multiply_block<T>(edge);
    for (size_t r = 0; r < edge.rows; ++r) {
      std::memcpy(block.out + (first + r) * block.out_stride + offset, padded[r], bytes);
    }
  }
}

/// Each lane's bits as a T, in the low end of a cell.
template <class T>
HWY_INLINE Words low_halves(Floats values) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::BitCast(WordTag(), values);
  } else {
    return hn::PromoteTo(WordTag(), hn::BitCast(hn::Rebind<uint16_t, FloatTag>(), narrow<T>(values)));
  }
}

template <class T, class Stored>
HWY_INLINE Words low_halves(const std::byte* row, size_t index, size_t count) {
  if constexpr (std::is_same_v<Stored, Bf16> && std::is_same_v<T, Bf16>) {
    if (HWY_LIKELY(count == kLanes)) {
      return hn::PromoteTo(WordTag(), load_raw(hn::Rebind<uint16_t, FloatTag>(), row + index * sizeof(T)));
    }
  }
  return low_halves<T>(load<Stored>(row, index, count));
}

/// One line of cells of a right side that is summed over its rows: `first`, with `second` too if a cell takes two and
/// it is not null. Strips of kStrip columns go `strip_bytes` apart.
template <class T, class Stored>
HWY_INLINE void pack_rows(const std::byte* first, const std::byte* second, size_t columns, std::byte* to,
                          size_t strip_bytes = kStrip * kCell) {
  for_each_vector(columns, [=](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
    Words cells = low_halves<T, Stored>(first, i, n);
    if (DotProduct<T>::kPerCell == 2 && second != nullptr) {
      cells = hn::Or(cells, hn::ShiftLeft<16>(low_halves<T, Stored>(second, i, n)));
    }
    store_raw(cells, WordTag(), to + i / kStrip * strip_bytes + i % kStrip * kCell);
  });
}

/// All of `rows` in that way, with lines `step` bytes apart.
template <class T, class Stored>
HWY_INLINE void pack_rows(const Matrix& rows, std::byte* to, size_t step, size_t strip_bytes = kStrip * kCell) {
  for (size_t r = 0; r < rows.rows; r += DotProduct<T>::kPerCell, to += step) {
    pack_rows<T, Stored>(rows.row(r), r + 1 < rows.rows ? rows.row(r + 1) : nullptr, rows.columns, to, strip_bytes);
  }
}

/// A right side that is summed over the columns of `rows`, so that each row gets a lane.
template <class T, class Stored>
HWY_NOINLINE void pack_columns(const Matrix& rows, std::byte* to, size_t step) {
  using P = DotProduct<T>;
  for (size_t first = 0; first < rows.rows; first += kLanes) {
    for (size_t column = 0; column < rows.columns; column += P::kPerVector) {
      const size_t count = std::min(P::kPerVector, rows.columns - column);
      Words square[kLanes];
      const bool is_whole = count == P::kPerVector && first + kLanes <= rows.rows;
      PINTPOT_UNROLL
      for (size_t r = 0; r < kLanes && is_whole; ++r) {
        square[r] = hn::BitCast(kWords, P::template read<Stored>(rows.row(first + r) + column * sizeof(Stored)));
      }
      for (size_t r = 0; r < kLanes && !is_whole; ++r) {
        const std::byte* from = rows.row(first + r) + column * sizeof(Stored);
        const auto floats = [&](size_t i) PINTPOT_INLINE_LAMBDA {
          return i < count && first + r < rows.rows ? load<Stored>(from, i, count - i) : hn::Zero(kFloats);
        };
        if constexpr (P::kPerCell == 1) {
          square[r] = hn::BitCast(kWords, floats(0));
        } else {
          square[r] = hn::BitCast(kWords, hn::OrderedDemote2To(typename P::Tag(), floats(0), floats(kLanes)));
        }
      }
      transpose(square);
      for (size_t cell = 0; cell < ceil_div(count, P::kPerCell); ++cell) {
        store_raw(square[cell], kWords, to + (column / P::kPerCell + cell) * step + first * kCell);
      }
    }
  }
}

/// About where the share's part of a row of the weight is stored. Good enough to fetch it.
HWY_INLINE std::span<const std::byte> codes_of(const BackShare& share, size_t row) {
  const Panel& panel = panel_of(share.panels, row);
  const uint32_t bytes = panel.stride_bits / 8;
  const auto bytes_for = [&](uint32_t columns) { return static_cast<size_t>(1.0F * columns * bytes / panel.columns); };
  return {panel.at(kCodes, row * bytes + bytes_for(share.column)), bytes_for(share.dx.columns)};
}

HWY_INLINE void fetch_rows(const BackShare& share, size_t first, size_t count, size_t end) {
  for (size_t row = first; row < std::min(end, first + count); ++row) {
    const auto codes = codes_of(share, row);
    fetch(codes.data(), codes.size() + 63);
  }
}

/// Calls `multiply(row, strip, upcoming)` for each kRows rows and each strip of a share. It lists what the next rows
/// need of `left` and `start`, and a part of the weight's rows [next, next_end).
template <size_t kRows, class Multiply>
HWY_INLINE void sweep_slab(const BackShare& share, const Matrix& left, const Matrix& start, size_t next,
                           size_t next_end, const Multiply& multiply) {
  const size_t columns = share.dx.columns;
  const size_t strips = ceil_div(columns, kStrip);
  const size_t tiles = ceil_div(share.dx.rows, kRows) * strips;
  const size_t left_bytes = left.columns * dtype_bytes(left.dtype);
  const size_t upcoming_rows = next_end - next;
  const Matrix& sums = start.data == nullptr ? share.dx : start;
  size_t credit = 0;
  Upcoming upcoming;
  for (size_t m = 0; m < share.dx.rows; m += kRows) {
    for (size_t strip = 0; strip < strips; ++strip) {
      for (size_t r = strip; r < kRows; r += strips) upcoming.add(left.row(m + kRows + r), left_bytes);
      for (size_t r = 0; r < kRows; ++r) upcoming.add(sums.row(m + kRows + r) + strip * kStrip * kCell, kStrip * kCell);
      for (credit += upcoming_rows; credit >= tiles; credit -= tiles, ++next) {
        const auto codes = codes_of(share, next);
        upcoming.add(codes.data(), codes.size());
        fetch(codes.data() + codes.size() - 1, 1);  // Checkpoints do not align rows to lines.
      }
      multiply(m, strip, &upcoming);
      upcoming.fetch_rest();
    }
  }
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
