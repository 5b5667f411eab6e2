// Each element of a convolution is summed strictly in order, in f32, so it depends on neither the threads nor the
// scratch. Patches are gathered into the scratch, a block of pixels and of taps at a time.
#include "backends/cpu/backend.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cpu/rowwise.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/convolution.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/training/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

/// One cell of each filter of a strip.
constexpr size_t kLineBytes = kStrip * kCell;
/// The depth that is gathered at once, in cells, and the filters that a task applies to it.
constexpr size_t kMostCells = 288;
constexpr size_t kMostFilters = 256;
constexpr size_t kMostPixels = 120;

size_t cells_of(const kernel::Conv2d& conv) { return ceil_div(conv.depth() * dtype_bytes(conv.dtype), kCell); }

std::byte* line_of(const kernel::Conv2d& conv, size_t cells, size_t filter, size_t cell) {
  return conv.workspace.data + (filter / kStrip * cells + cell) * kLineBytes + filter % kStrip * kCell;
}

/// Where a tap falls along one axis. Before the start it wraps round, and so is beyond the end.
HWY_INLINE size_t tap_position(const Window& window, size_t output, size_t tap) {
  return output * window.stride + (tap - window.size / 2) * window.dilation;
}

/// Columns of `rows` [filters, channels, taps], counted by tap and then by channel from `first`.
template <size_t kBytes>
void reorder(const Matrix& rows, const kernel::Conv2d& conv, size_t first, const Matrix& to) {
  const size_t step = conv.window.taps() * kBytes;
  for (size_t done = 0; done < to.columns;) {
    const size_t tap = (first + done) / conv.x.columns;
    const size_t channel = (first + done) % conv.x.columns;
    const size_t count = std::min(conv.x.columns - channel, to.columns - done);
    for (size_t r = 0; r < to.rows; ++r) {
      const std::byte* from = rows.row(r) + channel * step + tap * kBytes;
      std::byte* out = to.row(r) + done * kBytes;
      for (size_t i = 0; i < count; ++i) std::memcpy(out + i * kBytes, from + i * step, kBytes);
    }
    done += count;
  }
}

/// Columns of the patches of consecutive output pixels. Beyond the filters' depth they are zeros.
template <class T, class Stored>
HWY_NOINLINE void gather(const Matrix& x, Grid grid, const kernel::Conv2d& conv, size_t first_pixel,
                         size_t first_column, const Matrix& patches) {
  const Window window = conv.window;
  const size_t channels = conv.x.columns;
  const size_t width = grid.strided(window.stride).width;
  const size_t columns = std::min(patches.columns, conv.depth() - first_column);
  const bool taps_touch = x.stride == channels * sizeof(Stored) && window.dilation == 1;
  const size_t first_row = first_column / channels / window.size;
  const size_t first_tap = first_column / channels % window.size;
  const size_t first_channel = first_column % channels;
  for (size_t p = 0, line = first_pixel / width, place = first_pixel % width; p < patches.rows; ++p) {
    T* to = patches.row<T>(p);
    for (size_t done = 0, row = first_row, tap = first_tap, channel = first_channel; done < columns; channel = 0) {
      const size_t down = tap_position(window, line, row);
      const size_t across = tap_position(window, place, tap);
      const bool is_inside = down < grid.height && across < grid.width;
      const size_t taps = is_inside && taps_touch ? std::min(window.size - tap, grid.width - across) : 1;
      const size_t count = std::min(taps * channels - channel, columns - done);
      if (!is_inside) {
        std::memset(static_cast<void*>(to + done), 0, count * sizeof(T));
      } else if (const Stored* from = x.row<Stored>(down * grid.width + across) + channel; std::is_same_v<T, Stored>) {
        std::memcpy(static_cast<void*>(to + done), from, count * sizeof(T));
      } else {
        convert_row<Stored, T>(from, to + done, count);
      }
      done += count;
      tap += taps;
      if (tap == window.size) {
        tap = 0;
        ++row;
      }
    }
    if (columns < patches.columns) std::memset(static_cast<void*>(to + columns), 0, sizeof(T));
    if (++place == width) {
      place = 0;
      ++line;
    }
  }
}

template <class Out>
HWY_NOINLINE void finish_tile(const Matrix& sums, const kernel::Conv2d& conv, size_t pixel, size_t filter,
                              const Matrix& y) {
  const float* scales = conv.scales_and_shifts.row<float>(0) + filter;
  const float* shifts = scales + y.columns;
  const Matrix residual = conv.residual;
  const Matrix from = sums;
  const Matrix to = y;
  const Floats floor = hn::Set(kFloats, conv.rectifies ? 0 : -INFINITY);
  for_each_vector(from.columns, [&](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
    const Floats scale = load<float>(scales, i, n);
    const Floats shift = load<float>(shifts, i, n);
    for (size_t r = 0; r < from.rows; ++r) {
      Floats value = hn::MulAdd(load<float>(from.row(r), i), scale, shift);
      if (residual.columns > 0) value = hn::Add(value, load<float>(residual.row(pixel + r), filter + i, n));
      // Not Max, which may swallow a NaN.
      store<Out>(hn::IfThenElse(hn::Lt(value, floor), floor, value), to.row(pixel + r), filter + i, n);
    }
  });
}

/// `part` is of y. A block of a strip's filters stays in the nearest caches while the part's pixels pass by.
template <class T>
void convolve_part(const Matrix& x, Grid grid, const kernel::Conv2d& conv, const Matrix& y, const Rectangle& part,
                   std::byte* scratch) {
  constexpr size_t kPerCell = DotProduct<T>::kPerCell;
  const size_t cells = cells_of(conv);
  const size_t block = std::min(cells, round_up<size_t>(ceil_div(cells, ceil_div(cells, kMostCells)), 16));
  const size_t stride = padded_stride(block, DType::kF32);
  std::byte* const all_sums = scratch + part.rows * stride;
  const size_t out_bytes = dtype_bytes(y.dtype);
  const Matrix& touched = conv.residual.columns > 0 ? conv.residual : y;
  const size_t touched_bytes = dtype_bytes(touched.dtype);
  Upcoming upcoming;
  for (size_t cell = 0; cell < cells; cell += block) {
    const size_t depth = std::min(block, cells - cell) * kPerCell;
    const bool is_last = cell + block >= cells;
    const Matrix patches{scratch, conv.dtype, part.rows, depth, stride};
    (x.dtype == conv.dtype ? gather<T, T> : gather<T, float>)(x, grid, conv, part.first_row, cell * kPerCell, patches);
    for (size_t n = 0; n < part.columns; n += kStrip) {
      const size_t filter = part.first_column + n;
      const size_t columns = std::min(kStrip, part.columns - n);
      for (size_t m = 0; m < part.rows; m += kTileRows) {
        const size_t pixel = part.first_row + m;
        const Matrix sums{all_sums + (block == cells ? 0 : n / kStrip * part.rows + m) * kLineBytes, DType::kF32,
                          std::min(kTileRows, part.rows - m), columns, kLineBytes};
        for (size_t r = 0; is_last && r < sums.rows; ++r) {
          upcoming.add(touched.row(pixel + r) + filter * touched_bytes, columns * touched_bytes);
        }
        multiply_block<T>({.left = patches.row(m),
                           .left_stride = stride,
                           .left_step = kCell,
                           .right = line_of(conv, cells, filter, cell),
                           .right_step = kLineBytes,
                           .depth = depth,
                           .start = cell == 0 ? nullptr : sums.data,
                           .start_stride = kLineBytes,
                           .out = sums.data,
                           .out_stride = kLineBytes,
                           .rows = sums.rows,
                           .columns = round_up(columns, kLanes),
                           .upcoming = &upcoming});
        upcoming.fetch_rest();
        if (is_last)
          (out_bytes == sizeof(float) ? finish_tile<float> : finish_tile<Bf16>)(sums, conv, pixel, filter, y);
      }
    }
  }
}

}  // namespace

/// At most 16 filters.
void pack_some_filters(const Matrix& rows, size_t first_filter, const kernel::Conv2d& conv, std::byte* scratch) {
  constexpr size_t kColumns = 256;
  constexpr size_t kStride = kColumns * sizeof(float);
  const size_t cells = cells_of(conv);
  for (size_t first = 0; first < rows.columns; first += kColumns) {
    Matrix some = rows.slice_columns(first, std::min(kColumns, rows.columns - first));
    if (conv.window.size > 1) {
      some = {scratch, rows.dtype, rows.rows, some.columns, kStride};
      (rows.dtype == DType::kF32 ? reorder<4> : reorder<2>)(rows, conv, first, some);
    }
    if (some.dtype != DType::kF32) {
      const Matrix widened{scratch + rows.rows * kStride, DType::kF32, rows.rows, some.columns, kStride};
      cpu::convert(some, widened);
      some = widened;
    }
    with_operand_type(conv.dtype, [&]<class T>(std::type_identity<T>) HWY_ATTR {
      pack_columns<T, float>(some, line_of(conv, cells, first_filter, first / DotProduct<T>::kPerCell), kLineBytes);
    });
  }
}

void convolve_parts(const Matrix& x, Grid grid, const kernel::Conv2d& conv, const Matrix& y, const Workers& workers) {
  const size_t pixel_bytes = padded_stride(kMostCells, DType::kF32) + kMostFilters * kCell;
  const size_t most = round_down(std::min(kMostPixels, workers.scratch_bytes_each / pixel_bytes), kTileRows);
  const size_t pixels = even_share(y.rows, most, kTileRows, workers.pool.size());
  const size_t runs = ceil_div(y.rows, pixels);
  workers.pool.run(runs * ceil_div(y.columns, kMostFilters), [&](size_t index, size_t worker) HWY_ATTR {
    const size_t pixel = index % runs * pixels;
    const size_t filter = index / runs * kMostFilters;
    const Rectangle part{pixel, std::min(pixels, y.rows - pixel), filter, std::min(kMostFilters, y.columns - filter)};
    (conv.dtype == DType::kBF16 ? convolve_part<Bf16> : convolve_part<float>)(x, grid, conv, y, part,
                                                                              workers.scratch_of(worker));
  });
}

void pool_line(const Matrix& x, Grid grid, const Window& window, size_t line, const Matrix& y) {
  with_operand_type(y.dtype, [&]<class Out>(std::type_identity<Out>) HWY_ATTR {
    for (size_t place = 0; place < y.rows; ++place) {
      for_each_vector(y.columns, [&](size_t i, size_t n) PINTPOT_INLINE_LAMBDA {
        Floats largest = hn::Set(kFloats, -INFINITY);
        for (size_t row = 0; row < window.size; ++row) {
          const size_t down = tap_position(window, line, row);
          for (size_t tap = 0; tap < window.size && down < grid.height; ++tap) {
            const size_t across = tap_position(window, place, tap);
            if (across < grid.width) largest = hn::Max(largest, load<float>(x.row(down * grid.width + across), i, n));
          }
        }
        store<Out>(largest, y.row(place), i, n);
      });
    }
  });
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(pack_some_filters);
HWY_EXPORT(convolve_parts);
HWY_EXPORT(pool_line);

template <>
void run(const kernel::Conv2d& k, const Workers& workers) {
  k.visit([&](std::span<const Panel> panels) {
    constexpr size_t kRows = 16;
    const size_t begin = panels.front().first_row;
    const size_t end = panels.back().first_row + panels.back().rows;
    workers.pool.run(ceil_div(end - begin, kRows), [&](size_t index, size_t worker) {
      const size_t first = begin + index * kRows;
      const Panel& panel = panel_of(panels, first);
      const Matrix rows = panel.slice_rows(first - panel.first_row, std::min(kRows, end - first)).plain();
      HWY_DYNAMIC_DISPATCH(pack_some_filters)(rows, first, k, workers.scratch_of(worker));
    });
  });
  HWY_DYNAMIC_DISPATCH(convolve_parts)(k.x, k.grid, k, k.y, workers);
}

template <>
void run(const kernel::MaxPool& k, const Workers& workers) {
  const auto& [window, grid, x, y] = k;
  const Grid pooled = grid.strided(window.stride);
  workers.pool.run_ranges(pooled.height, 1, [&](size_t begin, size_t end) {
    for (size_t line = begin; line < end; ++line) {
      HWY_DYNAMIC_DISPATCH(pool_line)(x, grid, window, line, y.slice_rows(line * pooled.width, pooled.width));
    }
  });
}

}  // namespace pintpot::cpu
#endif
