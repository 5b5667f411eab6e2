#pragma once

#include <array>

#include "tensor/encoding.h"
#include "tensor/matrix.h"
#include "tensor/stored_matrix.h"

namespace pintpot {

/// Sums along a row restart after this many columns, so this is where a matrix can be cut across.
constexpr size_t kColumnRun = 2048;

struct Rectangle {
  size_t first_row = 0;
  size_t rows = 0;
  size_t first_column = 0;
  size_t columns = 0;
};

enum PlaneIndex : uint8_t { kCodes, kScales, kZeros, kOuterScales, kColumnGroups, kPlaneCount };

/// Bytes of one plane: `skipped` of them lie before `offset`. Empty if the matrix has no such plane.
struct PlaneRange {
  uint32_t file = 0;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  uint64_t skipped = 0;
};
using PlaneRanges = std::array<PlaneRange, kPlaneCount>;

/// What must be read to decode `part`: its whole rows, or if the matrix is input-major its whole columns.
PlaneRanges ranges_of(const StoredMatrix& matrix, const Rectangle& part);

/// A view of part of a weight matrix, in any encoding. Positions count from the corner of the whole matrix.
struct Panel : Rectangle {
  Panel() = default;
  /// Plain rows, which start at `row` of their matrix.
  Panel(const Matrix& values, size_t row = 0);
  /// `data` points at the bytes of each of ranges_of(matrix, part). It borrows the matrix's encoding.
  Panel(const StoredMatrix& matrix, const Rectangle& part, const std::array<const std::byte*, kPlaneCount>& data);

  /// These count from the panel's own corner, as a Matrix's do.
  Panel slice_rows(size_t first, size_t count) const;
  Panel slice_columns(size_t first, size_t count) const;

  const std::byte* at(PlaneIndex plane, uint64_t offset) const {
    return reinterpret_cast<const std::byte*>(origins[plane] + offset);  // NOLINT(performance-no-int-to-ptr)
  }
  size_t stored_row(size_t row) const {
    const size_t run = encoding->interleaved_rows;
    if (run == 0) return row;
    const size_t within = row % run;
    return row - within + (within < run / 2 ? 2 * within : 2 * within - run + 1);
  }
  /// For Layout::kPlain in the usual order, as vectors always are.
  Matrix plain() const;

  /// Never null.
  const Encoding* encoding = nullptr;
  DType dtype = DType::kF32;
  /// From one stored row of codes to the next, in bits; and the scales in such a row.
  uint64_t stride_bits = 0;
  size_t groups = 0;
  /// Where each plane would start if all of it were in memory.
  std::array<uintptr_t, kPlaneCount> origins = {};
  /// If not null, the matrix's column c is stored as column positions[c]. On the host the inverse table follows.
  const uint32_t* positions = nullptr;
  /// For a panel in a GPU's memory: a copy there of the encoding's codebooks.
  const float* codebooks = nullptr;
};

}  // namespace pintpot
