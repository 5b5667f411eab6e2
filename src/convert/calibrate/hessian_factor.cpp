#include "convert/calibrate/hessian_factor.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/rowwise.h"
#include "convert/calibrate/dense.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

/// Tokens are summed in fixed runs, which keeps the bits the same at every budget.
constexpr size_t kRunBytes = 4096;
constexpr size_t kStripRows = 256;
/// The side of the squares in which a matrix is transposed.
constexpr size_t kTile = 32;

struct Work {
  Work(MatrixStack& stack, DType dtype, size_t width)
      : run(stack.take(dtype, width, kRunBytes / dtype_bytes(dtype))),
        strip(stack.take(DType::kF32, kStripRows, width)) {}

  /// The result has a row for each column of the inputs.
  Matrix run;
  Matrix strip;
};

std::vector<double> energies_of(const SavedRows& inputs) {
  std::vector<double> energies(inputs.shape().columns);
  std::vector<float> row(energies.size());
  inputs.read(0, inputs.shape().rows, [&](size_t, const Matrix& rows) {
    for (size_t r = 0; r < rows.rows; ++r) {
      cpu::convert(rows.slice_rows(r, 1), Matrix::of(row));
      for (size_t c = 0; c < row.size(); ++c) energies[c] += row[c] * row[c];
    }
  });
  return energies;
}

template <class Element>
void transpose(const Matrix& rows, std::span<const uint32_t> places, const Matrix& out, ThreadPool& pool) {
  pool.run(ceil_div(rows.rows, kTile), [&](size_t tile, size_t) {
    const size_t end = std::min(rows.rows, (tile + 1) * kTile);
    for (size_t c = 0; c < rows.columns; ++c) {
      auto* to = out.row<Element>(places[c]);
      for (size_t r = tile * kTile; r < end; ++r) to[r] = rows.row<Element>(r)[c];
    }
  });
}

/// The lower triangle of the sum of x * transpose(x), with columns moved to their `places`.
void sum_products(const SavedRows& inputs, std::span<const uint32_t> places, const Matrix& sums, std::byte* work,
                  const Workers& workers) {
  const Matrix& shape = inputs.shape();
  MatrixStack stack(work);
  const Work room(stack, shape.dtype, shape.columns);
  std::memset(sums.data, 0, sums.rows * sums.stride);
  for (size_t token = 0; token < shape.rows; token += room.run.columns) {
    const Matrix run = room.run.slice_columns(0, std::min(room.run.columns, shape.rows - token));
    inputs.read(token, run.columns, [&](size_t place, const Matrix& rows) {
      const auto move = shape.dtype == DType::kF32 ? transpose<uint32_t> : transpose<uint16_t>;
      move(rows, places, run.slice_columns(place, rows.rows), workers.pool);
    });
    for (size_t first = 0; first < run.rows; first += kStripRows) {
      const size_t count = std::min(kStripRows, run.rows - first);
      const Matrix strip =
          matmul_into(room.strip, run.slice_rows(first, count), run.slice_rows(0, first + count), workers);
      workers.pool.run_ranges(count, kTile, [&](size_t begin, size_t end) {
        const Matrix part = block_of(sums, first + begin, end - begin, 0, strip.columns);
        cpu::add(part, strip.slice_rows(begin, end - begin), 1, part);
      });
    }
  }
}

void mirror_shares(const Matrix& factor, ThreadPool& pool) {
  pool.run(ceil_div(factor.rows, kTile), [&](size_t tile, size_t) {
    const size_t first = tile * kTile;
    for (size_t j = first + 1; j < factor.rows; ++j) {
      for (size_t k = first; k < std::min(j, first + kTile); ++k) {
        factor.row<float>(k)[j] = factor.row<float>(j)[k] / factor.row<float>(k)[k];
      }
    }
  });
}

}  // namespace

uint64_t HessianFactor::matrix_bytes(size_t width) { return width * padded_stride(width, DType::kF32); }

uint64_t HessianFactor::work_bytes(size_t width) {
  MatrixStack stack;
  const Work work(stack, DType::kF32, width);
  return std::max(stack.bytes(), cholesky_work_bytes(width));
}

uint64_t HessianFactor::heap_bytes(size_t width) { return 32 * width + kCholeskyHeapBytes; }

HessianFactor HessianFactor::measure(const SavedRows& inputs, double damping, std::byte* matrix, std::byte* work,
                                     const Workers& workers) {
  const std::vector<double> energies = energies_of(inputs);
  const size_t width = energies.size();
  const double mean = std::accumulate(energies.begin(), energies.end(), 0.0) / width;
  if (!std::isfinite(mean)) throw InputError("its inputs are not finite: the weights before it are damaged");

  HessianFactor result{std::vector<uint32_t>(width), std::vector<uint32_t>(width),
                       MatrixStack(matrix).take(DType::kF32, width, width), std::vector<float>(width)};
  std::iota(result.order.begin(), result.order.end(), 0);
  std::ranges::stable_sort(result.order, {}, [&](uint32_t column) { return energies[column]; });
  for (size_t k = 0; k < width; ++k) result.places[result.order[k]] = k;

  // Rounding in f32 can outweigh a slight damping.
  for (;; damping *= 4) {
    sum_products(inputs, result.places, result.coefficients, work, workers);
    for (size_t k = 0; k < width; ++k) result.coefficients.row<float>(k)[k] += mean > 0 ? damping * mean : 1;
    if (cholesky(result.coefficients, work, workers)) break;
    if (damping > 1) throw InputError("the Hessian of its inputs overflows");
  }
  mirror_shares(result.coefficients, workers.pool);
  for (size_t k = 0; k < width; ++k)
    result.importance[result.order[k]] = std::pow(result.coefficients.row<float>(k)[k], 2);
  return result;
}

}  // namespace pintpot
