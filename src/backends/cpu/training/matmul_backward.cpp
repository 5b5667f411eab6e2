#include "backends/cpu/training/matmul_backward.h"

#include <algorithm>

#include "backends/cpu/backend.h"
#include "backends/cpu/decode.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/training/matmul_backward.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/training/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kLineStep = kStrip * kCell;

/// The missing second row of a pair.
constexpr uint32_t kNoRow = UINT32_MAX;
/// Rows that are decoded together.
constexpr size_t kRun = 16;
/// Of each row of dy in a slab, so that a tile's rows stay in the first-level cache.
constexpr size_t kMostSlabBytes = 2048;

template <class T>
void pack_slab(const BackShare& share, size_t first, size_t end, std::byte* slab, size_t strip_bytes,
               std::byte* decoded) {
  constexpr size_t kPerCell = DotProduct<T>::kPerCell;
  const size_t columns = share.dx.columns;
  for (size_t row = first; row < end;) {
    const Panel& panel = panel_of(share.panels, row);
    const size_t count = std::min({kRun, end - row, panel.first_row + panel.rows - row});
    const Panel part = panel.slice_rows(row - panel.first_row, count).slice_columns(share.column, columns);
    Matrix rows{decoded, share.dy.dtype, count, columns, columns * sizeof(T)};
    if (panel.encoding->layout == Layout::kPlain && panel.encoding->interleaved_rows == 0 &&
        panel.dtype == rows.dtype) {
      rows = part.plain();
    } else {
      decode(part, rows);
    }
    for (size_t r = 0; r < count; r += kPerCell) {
      fetch_rows(share, row + r + kRun, kPerCell, end);
      pack_rows<T, T>(rows.row(r), r + 1 < count ? rows.row(r + 1) : nullptr, columns,
                      slab + (row + r - first) / kPerCell * kLineStep, strip_bytes);
    }
    row += count;
  }
}

/// A slab of the panels waits in the second-level cache while the rows of dy pass by.
template <class T>
void multiply_slabs(const BackShare& share, std::byte* scratch, size_t scratch_bytes) {
  const Matrix& dx = share.dx;
  const size_t row_bytes = round_up(dx.columns, kStrip) * sizeof(T);
  const size_t begin = share.panels.front().first_row;
  const size_t end = begin + share.dy.columns;
  const size_t most = std::min(kMostSlabBytes / sizeof(T), round_down(scratch_bytes / row_bytes, kRun) - kRun);
  const size_t depth = round_up(ceil_div(end - begin, ceil_div(end - begin, most)), kRun);
  const size_t strip_bytes = depth * kStrip * sizeof(T);
  for (size_t first = begin; first < end; first += depth) {
    const size_t last = std::min(end, first + depth);
    pack_slab<T>(share, first, last, scratch, strip_bytes, scratch + depth * row_bytes);
    const Matrix dy = share.dy.slice_columns(first - begin, last - first);
    const Matrix& start = first == 0 ? share.prior : dx;
    const auto multiply = [&](size_t m, size_t strip, Upcoming* upcoming) PINTPOT_INLINE_LAMBDA {
      multiply_block<T>({.left = dy.row(m),
                         .left_stride = dy.stride,
                         .left_step = kCell,
                         .right = scratch + strip * strip_bytes,
                         .right_step = kLineStep,
                         .depth = dy.columns,
                         .start = start.data == nullptr ? nullptr : start.row(m) + strip * kLineStep,
                         .start_stride = start.stride,
                         .out = dx.row(m) + strip * kLineStep,
                         .out_stride = dx.stride,
                         .rows = std::min(kTallRows, dx.rows - m),
                         .columns = std::min(kStrip, dx.columns - strip * kStrip),
                         .upcoming = upcoming});
    };
    if (dy.columns > kThin) {
      sweep_slab<kTallRows>(share, dy, start, last, std::min(end, last + depth), multiply);
      continue;
    }
    for (size_t m = 0; m < dx.rows; m += kTallRows) {
      for (size_t strip = 0; strip * kStrip < dx.columns; ++strip) multiply(m, strip, nullptr);
    }
  }
}

}  // namespace

void multiply_back_share(const BackShare& share, std::byte* scratch, size_t scratch_bytes) {
  with_operand_type(share.dy.dtype,
                    [&]<class T>(std::type_identity<T>) HWY_ATTR { multiply_slabs<T>(share, scratch, scratch_bytes); });
}

/// For at most 256 rows of w, which are transposed into the scratch.
void add_thin_share(const Matrix& x, const Matrix& w, const Matrix& y, std::byte* scratch) {
  constexpr size_t kMostDepth = 128;
  fetch(w.data, std::min<size_t>(span_bytes(w), 32 * kKiB));
  with_operand_type(x.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    for (size_t k = 0; k < w.columns; k += kMostDepth) {
      const size_t depth = std::min(kMostDepth, w.columns - k);
      const auto strip_at = [&](size_t n) { return scratch + n / kStrip * depth * kLineStep; };
      for (size_t n = 0; n < w.rows; n += kStrip) {
        const Matrix part = w.slice_rows(n, std::min(kStrip, w.rows - n)).slice_columns(k, depth);
        with_type(w.dtype, [&]<class Stored>(std::type_identity<Stored>)
                               HWY_ATTR { pack_columns<T, Stored>(part, strip_at(n), kLineStep); });
      }
      for (size_t m = 0; m < y.rows; m += kTallRows) {
        for (size_t n = 0; n < w.rows; n += kStrip) {
          std::byte* sums = y.row(m) + n * kCell;
          multiply_block<T>({x.row(m) + k * sizeof(T), x.stride, kCell, strip_at(n), kLineStep, depth, sums, y.stride,
                             sums, y.stride, std::min(kTallRows, y.rows - m), std::min(kStrip, w.rows - n)});
        }
      }
    }
  });
}

/// For sums of at most 256 rows and 1,024 columns.
void add_outer_share(const Matrix& left, const Matrix& right, std::span<const uint32_t> pairs, const Matrix& sums,
                     std::byte* scratch) {
  constexpr size_t kLines = 32;
  constexpr size_t kStripBytes = kLines * kLineStep;
  const size_t left_step = round_up(left.columns, kLanes) * kCell;
  std::byte* const strips = scratch + kLines * left_step;
  with_operand_type(left.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
    constexpr size_t kPerCell = DotProduct<T>::kPerCell;
    for (size_t next = 0; next < pairs.size();) {
      size_t lines = 0;
      for (; lines < kLines && next < pairs.size(); next += kPerCell) {
        const uint32_t first = pairs[next];
        if (first == kNoRow) continue;
        const uint32_t second = pairs[next + kPerCell - 1];
        for (size_t ahead = 4; ahead < 4 + kPerCell; ++ahead)
          fetch(right.row(first + ahead), right.columns * sizeof(T));
        pack_rows<T, T>(left.row(first), second == kNoRow ? nullptr : left.row(second), left.columns,
                        scratch + lines * left_step);
        pack_rows<T, T>(right.row(first), second == kNoRow ? nullptr : right.row(second), right.columns,
                        strips + lines * kLineStep, kStripBytes);
        ++lines;
      }
      for (size_t n = 0; n < sums.columns && lines > 0; n += kStrip) {
        std::byte* out = sums.data + n * kCell;
        multiply_block<T>({scratch, kCell, left_step, strips + n / kStrip * kStripBytes, kLineStep, lines * kPerCell,
                           out, sums.stride, out, sums.stride, sums.rows, std::min(kStrip, sums.columns - n)});
      }
    }
  });
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(multiply_back_share);
HWY_EXPORT(add_thin_share);
HWY_EXPORT(add_outer_share);

void matmul_backward(const Matrix& dy, std::span<const Panel> panels, const Matrix& prior, const Matrix& dx,
                     const Workers& workers) {
  // With a thin dy there is little to pack, and memory sets the pace: it likes whole rows.
  const bool is_thin = dy.columns <= kThin;
  // A deep dy gets narrow slabs, so that sums are taken up and put down less often.
  const size_t threads = workers.pool.size();
  const size_t width = panels[0].columns;
  const size_t columns = is_thin ? even_share(width, 1024, 64, 1)
                                 : std::max<size_t>(even_share(width, dy.columns > 512 ? 320 : 512, 32, threads), 128);
  share_out({dy, panels, 0, prior, dx}, columns, is_thin ? threads : 1, workers,
            HWY_DYNAMIC_DISPATCH(multiply_back_share));
}

void add_thin_matmul(const Matrix& x, std::span<const Panel> panels, const Matrix& y, const Workers& workers) {
  for (const Panel& panel : panels) {
    const size_t columns = even_share(panel.rows, 256, 64, workers.pool.size());
    workers.pool.run(ceil_div(panel.rows, columns), [&](size_t index, size_t worker) {
      const Panel part = panel.slice_rows(index * columns, std::min(columns, panel.rows - index * columns));
      HWY_DYNAMIC_DISPATCH(add_thin_share)(x.slice_columns(part.first_column, part.columns), part.plain(),
                                           y.slice_columns(part.first_row - panels.front().first_row, part.rows),
                                           workers.scratch_of(worker));
    });
  }
}

template <>
void run(const kernel::AddOuterProducts& k, const Workers& workers) {
  const auto& [left, right, starts, sums] = k;
  // bf16 matmuls round two rows at a time, so pairs are taken within an example and do not depend on the others.
  std::vector<uint32_t> pairs;
  for (size_t example = 0; example + 1 < starts.size(); ++example) {
    for (size_t row = starts[example]; row < starts[example + 1]; ++row) pairs.push_back(row);
    if (pairs.size() % 2 != 0) pairs.push_back(UINT32_MAX);
  }
  constexpr size_t kRows = 240;
  const size_t columns = even_share(sums.columns, 1024, 64, workers.pool.size());
  const size_t column_shares = ceil_div(sums.columns, columns);
  workers.pool.run(column_shares * ceil_div(sums.rows, kRows), [&](size_t index, size_t worker) {
    const size_t m = index / column_shares * kRows;
    const size_t n = index % column_shares * columns;
    const size_t height = std::min(kRows, sums.rows - m);
    const size_t width = std::min(columns, sums.columns - n);
    HWY_DYNAMIC_DISPATCH(add_outer_share)(left.slice_columns(m, height), right.slice_columns(n, width), pairs,
                                          sums.slice_rows(m, height).slice_columns(n, width),
                                          workers.scratch_of(worker));
  });
}

}  // namespace pintpot::cpu
#endif
