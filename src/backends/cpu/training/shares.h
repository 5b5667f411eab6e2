#pragma once

#include <algorithm>
#include <span>

#include "backends/workspace.h"
#include "tensor/panel.h"

// How the backward matmuls are divided among threads.
namespace pintpot::cpu {

/// A matmul this shallow or less is over before anything could be fetched for it.
constexpr size_t kThin = 64;

/// The size of shares of `count`, about `most` or less and a multiple of `grain`, whose number suits the threads.
inline size_t even_share(size_t count, size_t most, size_t grain, size_t threads) {
  return round_up(ceil_div(count, round_up(ceil_div(count, most), threads)), grain);
}

/// Of panels that lie one below the other.
inline const Panel& panel_of(std::span<const Panel> panels, size_t row) {
  return *std::prev(std::ranges::upper_bound(panels, row, {}, &Panel::first_row));
}

/// Some rows of dy against some columns of the panels.
struct BackShare {
  Matrix dy;
  std::span<const Panel> panels;
  /// Where the share starts within the panels. `prior` and `dx` have only its own columns.
  size_t column;
  Matrix prior;
  Matrix dx;
};

/// Cuts a whole matmul into shares `columns` wide, and its rows into `row_shares` or as many as keep the threads busy.
inline void share_out(const BackShare& whole, size_t columns, size_t row_shares, const Workers& workers,
                      void (*compute)(const BackShare&, std::byte* scratch, size_t scratch_bytes)) {
  const Panel& front = whole.panels.front();
  const size_t column_shares = ceil_div(front.columns, columns);
  row_shares = std::max(row_shares, ceil_div(workers.pool.size(), column_shares));
  const size_t rows = round_up<size_t>(ceil_div(whole.dy.rows, row_shares), 6);
  workers.pool.run(column_shares * ceil_div(whole.dy.rows, rows), [&](size_t index, size_t worker) {
    const size_t m = index / column_shares * rows;
    const size_t n = index % column_shares * columns;
    const size_t height = std::min(rows, whole.dy.rows - m);
    const size_t width = std::min(columns, front.columns - n);
    const auto share_of = [&](const Matrix& all) {
      return all.data == nullptr ? all : all.slice_rows(m, height).slice_columns(front.first_column + n, width);
    };
    compute({whole.dy.slice_rows(m, height), whole.panels, n, share_of(whole.prior), share_of(whole.dx)},
            workers.scratch_of(worker), workers.scratch_bytes_each);
  });
}

}  // namespace pintpot::cpu
