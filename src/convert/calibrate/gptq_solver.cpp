#include "convert/calibrate/gptq_solver.h"

#include <cmath>
#include <cstring>

#include "backends/cpu/rounding.h"
#include "backends/cpu/rowwise.h"
#include "convert/calibrate/dense.h"
#include "pintpot/error.h"

namespace pintpot {
namespace {

constexpr size_t kTileRows = cpu::FeedbackColumn::kRows;
/// Errors propagate one column at a time within a block of columns, and from earlier blocks by a matmul.
constexpr size_t kBlockColumns = kMinScratchBytes / sizeof(cpu::FeedbackColumn);
constexpr size_t kBandRows = 512;

/// A band of rows, which are independent, with columns in the hessian's order.
struct Band {
  Band(MatrixStack& stack, const GptqMatrix& matrix)
      : values(stack.take(DType::kF32, std::min(kBandRows, matrix.rows()), matrix.columns())),
        codes(stack.take(DType::kU8, values.rows, matrix.columns())),
        scales(stack.take(DType::kF32, matrix.groups(), kBandRows)),
        carried(stack.take(DType::kF32, kBlockColumns, kBandRows)) {}

  /// The weights, each of which is replaced by its rounding error.
  Matrix values;
  Matrix codes;
  // These two are transposed.
  Matrix scales;
  Matrix carried;
};

class Solver {
 public:
  Solver(const GptqMatrix& matrix, const HessianFactor& hessian, const Band& band, size_t first_row)
      : matrix_(matrix),
        hessian_(hessian),
        band_(band),
        first_row_(first_row),
        rows_(std::min(kBandRows, matrix.rows() - first_row)) {}

  void load(std::string_view name, const Recipe& weights, Pipeline& pipeline) const {
    const uint64_t row_bytes = matrix_.columns() * sizeof(float);
    const size_t step = std::min<size_t>(kTileRows, pipeline.block_bytes() / row_bytes);
    pipeline.for_each(ceil_div(rows_, step), [&](size_t index, Editor& editor, std::byte* block) {
      const size_t first = index * step;
      const size_t end = std::min(rows_, first + step);
      editor.make(name, weights, (first_row_ + first) * row_bytes, (first_row_ + end) * row_bytes, block);
      for (size_t r = first; r < end; ++r) {
        if (!take_row(r, {reinterpret_cast<float*>(block + (r - first) * row_bytes), matrix_.columns()})) {
          throw InputError("{} holds a value that is not finite, or too large for a scale in float16", name);
        }
      }
    });
  }

  void round(const Workers& workers) const {
    const size_t columns = matrix_.columns();
    std::memset(band_.carried.data, 0, band_.carried.rows * band_.carried.stride);
    for (size_t end = columns; end > 0;) {
      const size_t first = round_down(end - 1, kBlockColumns);
      if (end < columns) {
        matmul_into(band_.carried, block_of(hessian_.coefficients, first, end - first, end, columns - end),
                    block_of(band_.values, 0, rows_, end, columns - end), workers);
      }
      workers.pool.run(ceil_div(rows_, kTileRows), [&](size_t tile, size_t worker) {
        auto* room = reinterpret_cast<cpu::FeedbackColumn*>(workers.scratch_of(worker));
        round_tile(tile * kTileRows, first, {room, end - first});
      });
      end = first;
    }
  }

  void store(std::byte* image, ThreadPool& pool) const {
    for (size_t group = 0; group < matrix_.groups(); ++group) {
      matrix_.put_scales(group, first_row_, {band_.scales.row<float>(group), rows_}, image);
    }
    pool.run_ranges(rows_, kTileRows, [&](size_t begin, size_t end) {
      for (size_t r = begin; r < end; ++r) {
        matrix_.put_codes(first_row_ + r, band_.codes.row<uint8_t>(r), hessian_.places, image);
      }
    });
  }

 private:
  bool take_row(size_t r, std::span<float> row) const {
    if (!cpu::all_finite(Matrix::of(row))) return false;
    for (size_t group = 0; group < matrix_.groups(); ++group) {
      const size_t first = group * matrix_.group_columns();
      const size_t count = std::min(matrix_.group_columns(), row.size() - first);
      const float scale = band_.scales.row<float>(group)[r] = cpu::choose_scale(
          row.subspan(first, count), std::span(hessian_.importance).subspan(first, count), matrix_.bits());
      if (std::isinf(scale)) return false;
    }
    for (size_t k = 0; k < row.size(); ++k) band_.values.row<float>(r)[k] = row[hessian_.order[k]];
    return true;
  }

  void round_tile(size_t row, size_t column, std::span<cpu::FeedbackColumn> tile) const {
    const size_t rows = std::min(kTileRows, rows_ - row);
    for (size_t k = 0; k < tile.size(); ++k) {
      const size_t group = hessian_.order[column + k] / matrix_.group_columns();
      std::copy_n(band_.scales.row<float>(group) + row, rows, tile[k].codes);
      std::fill(tile[k].codes + rows, std::end(tile[k].codes), 1.0F);
      std::fill(tile[k].values + rows, std::end(tile[k].values), 0.0F);
      for (size_t r = 0; r < rows; ++r) tile[k].values[r] = band_.values.row<float>(row + r)[column + k];
    }
    cpu::round_with_feedback(tile, block_of(hessian_.coefficients, column, tile.size(), column, tile.size()),
                             band_.carried.slice_columns(row, kTileRows), matrix_.bits());
    for (size_t r = 0; r < rows; ++r) {
      float* errors = band_.values.row<float>(row + r) + column;
      uint8_t* codes = band_.codes.row<uint8_t>(row + r) + column;
      for (size_t k = 0; k < tile.size(); ++k) {
        errors[k] = tile[k].values[r];
        codes[k] = static_cast<uint8_t>(tile[k].codes[r]);
      }
    }
  }

  const GptqMatrix& matrix_;
  const HessianFactor& hessian_;
  const Band& band_;
  size_t first_row_;
  size_t rows_;
};

}  // namespace

uint64_t gptq_work_bytes(const GptqMatrix& matrix) {
  MatrixStack stack;
  const Band band(stack, matrix);
  return matrix.bytes() + stack.bytes();
}

std::span<const std::byte> round_by_gptq(const GptqMatrix& matrix, std::string_view name, const Recipe& weights,
                                         const HessianFactor& hessian, Pipeline& pipeline, std::byte* work,
                                         const Workers& workers) {
  MatrixStack stack(work + matrix.bytes());
  const Band band(stack, matrix);
  matrix.put_constants(work);
  for (size_t first = 0; first < matrix.rows(); first += kBandRows) {
    const Solver solver(matrix, hessian, band, first);
    solver.load(name, weights, pipeline);
    solver.round(workers);
    solver.store(work, workers.pool);
  }
  return {work, matrix.bytes()};
}

}  // namespace pintpot
