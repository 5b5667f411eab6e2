#include "tensor/panel.h"

#include "util/size.h"

namespace pintpot {
namespace {

const Encoding& encoding_of(const StoredMatrix& matrix) {
  static const Encoding plain;
  return matrix.encoding ? *matrix.encoding : plain;
}

uint64_t stride_bits_of(const StoredMatrix& matrix) {
  const Encoding& e = encoding_of(matrix);
  switch (e.layout) {
    case Layout::kPlain:
      return matrix.columns * dtype_bits(matrix.dtype);
    case Layout::kGrouped:
      return round_up(matrix.columns * e.bits, std::max<size_t>(8 * e.row_alignment, 1));
    case Layout::kTransposed:
      return matrix.rows * dtype_bits(e.scales ? e.codes : matrix.dtype);
    case Layout::kGptq:
      return matrix.rows * 32;
    case Layout::kAwq:
      return round_up<size_t>(matrix.rows * e.bits, 32);
    default:
      return matrix.columns / block_size(e.layout).weights * block_size(e.layout).bytes * 8;
  }
}

size_t groups_of(const StoredMatrix& matrix) {
  const Encoding& e = encoding_of(matrix);
  if (e.group_columns == 0) return 0;
  return is_input_major(e.layout) ? ceil_div(matrix.rows, e.group_rows) : ceil_div(matrix.columns, e.group_columns);
}

/// Elements [first, end) of a plane.
PlaneRange elements(const Plane& plane, uint64_t first, uint64_t end) {
  if (!plane) return {};
  const uint64_t size = dtype_bytes(plane.dtype);
  return {plane.file, plane.offset + first * size, (end - first) * size, first * size};
}

PlaneRanges ranges_of_rows(const StoredMatrix& matrix, size_t first, size_t end) {
  const Encoding& e = encoding_of(matrix);
  if (e.interleaved_rows > 0) {
    first = round_down(first, e.interleaved_rows);
    end = round_up(end, e.interleaved_rows);
  }
  const uint64_t stride = stride_bits_of(matrix);
  PlaneRanges ranges{elements({DType::kU8, matrix.file, matrix.offset}, first * stride / 8, ceil_div(end * stride, 8))};
  if (e.layout != Layout::kGrouped) return ranges;

  const size_t groups = groups_of(matrix);
  const bool runs_on = e.row_alignment == 0;
  const uint64_t first_group = runs_on ? first * matrix.columns / e.group_columns : first / e.group_rows * groups;
  const uint64_t end_group =
      runs_on ? ceil_div(end * matrix.columns, e.group_columns) : ceil_div(end, e.group_rows) * groups;
  ranges[kScales] = elements(e.scales, first_group, end_group);
  ranges[kZeros] = e.zeros.dtype == DType::kI32
                       ? elements(e.zeros, first * e.bits / 32 * groups, ceil_div(end * e.bits, 32) * groups)
                       : elements(e.zeros, first_group, end_group);
  if (e.outer_scales) {
    ranges[kOuterScales] = elements(e.outer_scales, first_group / e.outer_group, ceil_div(end_group, e.outer_group));
  }
  return ranges;
}

PlaneRanges ranges_of_columns(const StoredMatrix& matrix, size_t first, size_t end) {
  const Encoding& e = encoding_of(matrix);
  const Plane codes{DType::kU8, matrix.file, matrix.offset};
  const uint64_t stride = stride_bits_of(matrix) / 8;
  PlaneRanges ranges{e.layout == Layout::kGptq
                         ? elements(codes, first * e.bits / 32 * stride, ceil_div(end * e.bits, 32) * stride)
                         : elements(codes, first * stride, end * stride)};
  if (!e.scales) return ranges;

  const size_t first_group = e.column_groups ? 0 : first / e.group_columns;
  const size_t end_group = ceil_div(e.column_groups ? matrix.columns : end, e.group_columns);
  const size_t words = ceil_div(matrix.rows * e.bits, 32);
  ranges[kScales] = elements(e.scales, first_group * groups_of(matrix), end_group * groups_of(matrix));
  ranges[kZeros] = elements(e.zeros, first_group * words, end_group * words);
  return ranges;
}

}  // namespace

PlaneRanges ranges_of(const StoredMatrix& matrix, const Rectangle& part) {
  const Encoding& e = encoding_of(matrix);
  PlaneRanges ranges = is_input_major(e.layout)
                           ? ranges_of_columns(matrix, part.first_column, part.first_column + part.columns)
                           : ranges_of_rows(matrix, part.first_row, part.first_row + part.rows);
  ranges[kColumnGroups] = elements(e.column_groups, 0, matrix.columns);
  return ranges;
}

uint64_t StoredMatrix::bytes() const {
  uint64_t total = 0;
  for (const PlaneRange& range : ranges_of(*this, {0, rows, 0, columns})) total += range.bytes;
  return total;
}

Panel::Panel(const Matrix& values, size_t row)
    : Rectangle{row, values.rows, 0, values.columns},
      encoding(&encoding_of({})),
      dtype(values.dtype),
      stride_bits(values.stride * 8),
      origins{reinterpret_cast<uintptr_t>(values.data) - row * values.stride} {}

Panel::Panel(const StoredMatrix& matrix, const Rectangle& part, const std::array<const std::byte*, kPlaneCount>& data)
    : Rectangle(part),
      encoding(&encoding_of(matrix)),
      dtype(matrix.dtype),
      stride_bits(stride_bits_of(matrix)),
      groups(groups_of(matrix)) {
  const PlaneRanges ranges = ranges_of(matrix, part);
  for (size_t i = 0; i < kPlaneCount; ++i) origins[i] = reinterpret_cast<uintptr_t>(data[i]) - ranges[i].skipped;
}

Panel Panel::slice_rows(size_t first, size_t count) const {
  Panel part = *this;
  part.first_row += first;
  part.rows = count;
  return part;
}

Panel Panel::slice_columns(size_t first, size_t count) const {
  Panel part = *this;
  part.first_column += first;
  part.columns = count;
  return part;
}

Matrix Panel::plain() const {
  const std::byte* corner = at(kCodes, first_row * stride_bits / 8 + first_column * dtype_bytes(dtype));
  return {const_cast<std::byte*>(corner), dtype, rows, columns, stride_bits / 8};
}

}  // namespace pintpot
