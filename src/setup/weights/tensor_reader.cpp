#include "setup/weights/tensor_reader.h"

#include <algorithm>

#include "backends/cpu/decode.h"

namespace pintpot {
namespace {

uint64_t buffer_bytes(const PlaneRanges& ranges) {
  uint64_t total = 0;
  for (const PlaneRange& range : ranges) total += range.bytes == 0 ? 0 : covering_bytes(range.offset, range.bytes);
  return total;
}

Rectangle whole_rows(const StoredMatrix& matrix, size_t first, size_t count) {
  return {first, count, 0, matrix.columns};
}

/// A view of the planes as TensorReader::read lays them out.
Panel panel_in(const std::byte* buffer, const StoredMatrix& matrix, const Rectangle& part) {
  std::array<const std::byte*, kPlaneCount> data = {};
  const PlaneRanges ranges = ranges_of(matrix, part);
  for (size_t i = 0; i < kPlaneCount; ++i) {
    if (ranges[i].bytes == 0) continue;
    data[i] = buffer + ranges[i].offset % kIoAlignment;
    buffer += covering_bytes(ranges[i].offset, ranges[i].bytes);
  }
  return {matrix, part, data};
}

/// The planes of other rows may each touch two more pages than those of the first.
uint64_t buffer_bytes_for_any(const StoredMatrix& matrix, size_t rows) {
  return buffer_bytes(ranges_of(matrix, whole_rows(matrix, 0, rows))) + 2 * kIoAlignment * kPlaneCount;
}

Rectangle matrix_in_stack(const StoredTensor& tensor, uint64_t index) {
  const size_t rows = tensor.shape[tensor.shape.size() - 2];
  return {index * rows, rows, 0, tensor.shape.back()};
}

void decode_transposed(const Panel& panel, const Matrix& out) {
  constexpr size_t kRows = 16;
  constexpr size_t kColumns = 128;
  std::array<float, kRows * kColumns> values = {};
  for (size_t row = 0; row < panel.rows; row += kRows) {
    for (size_t column = 0; column < panel.columns; column += kColumns) {
      const Matrix tile{Matrix::of(values).data, DType::kF32, std::min(kRows, panel.rows - row),
                        std::min(kColumns, panel.columns - column), kColumns * sizeof(float)};
      cpu::decode(panel.slice_rows(row, tile.rows).slice_columns(column, tile.columns), tile);
      for (size_t c = 0; c < tile.columns; ++c) {
        for (size_t r = 0; r < tile.rows; ++r) out.row<float>(column + c)[row + r] = tile.row<float>(r)[c];
      }
    }
  }
}

}  // namespace

uint64_t TensorReader::least_packed_bytes(const StoredTensor& tensor) {
  return tensor.encoding && !is_input_major(tensor.encoding->layout) ? buffer_bytes_for_any(tensor.as_matrix(), 1) : 0;
}

uint64_t TensorReader::held_bytes(const Recipe& recipe) {
  const StoredTensor& source = recipe.source;
  if (!source.encoding || (!recipe.transposes && !is_input_major(source.encoding->layout))) return 0;
  return buffer_bytes_for_any(source.as_matrix(), matrix_in_stack(source, 0).rows);
}

void TensorReader::hold(const Recipe& recipe, uint64_t matrix, std::byte* buffer) {
  read(ranges_of(recipe.source.as_matrix(), matrix_in_stack(recipe.source, matrix)), buffer);
}

Matrix TensorReader::held_rows(const Recipe& recipe, uint64_t first, size_t count, const std::byte* held) {
  const Rectangle one = matrix_in_stack(recipe.source, 0);
  const size_t rows_each = recipe.transposes ? one.columns : one.rows;
  const StoredMatrix stack = recipe.source.as_matrix();
  const Panel whole = panel_in(held, stack, matrix_in_stack(recipe.source, first / rows_each));
  const Matrix out{buffer_.data(), DType::kF32, count, recipe.columns, recipe.columns * sizeof(float)};
  if (recipe.transposes) {
    decode_transposed(whole.slice_columns(first % rows_each, count), out);
  } else {
    cpu::decode(whole.slice_rows(first % rows_each, count), out);
  }
  return out;
}

Matrix TensorReader::rows(const StoredTensor& tensor, size_t columns, uint64_t first, size_t count) {
  if (!tensor.encoding) {
    const size_t stride = columns * dtype_bytes(tensor.dtype);
    return {bytes(tensor, first * stride, count * stride), tensor.dtype, count, columns, stride};
  }
  const StoredMatrix matrix = tensor.as_matrix();
  const Matrix out{buffer_.data(), DType::kF32, count, columns, columns * sizeof(float)};
  for (size_t done = 0; done < count;) {
    Rectangle part = whole_rows(matrix, first + done, count - done);
    while (part.rows > 1 && buffer_bytes(ranges_of(matrix, part)) > packed_.size()) part.rows /= 2;
    read(ranges_of(matrix, part), packed_.data());
    cpu::decode(panel_in(packed_.data(), matrix, part), out.slice_rows(done, part.rows));
    done += part.rows;
  }
  return out;
}

void TensorReader::read(const PlaneRanges& ranges, std::byte* buffer) {
  for (const PlaneRange& range : ranges) {
    if (range.bytes == 0) continue;
    files_[range.file].read_covering(range.offset, range.bytes, buffer);
    buffer += covering_bytes(range.offset, range.bytes);
    bytes_read_ += range.bytes;
  }
}

}  // namespace pintpot
