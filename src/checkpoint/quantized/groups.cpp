#include "checkpoint/quantized/groups.h"

#include <algorithm>
#include <bit>

namespace pintpot {
namespace {

/// The group's extents in a matrix, or a stack whose matrices' rows follow one another.
Group within(const Shape& weights, const Group& group) {
  return {std::min<size_t>(group.rows, weights[weights.size() - 2]), std::min<size_t>(group.columns, weights.back())};
}

Shape grid_of(Shape weights, const Group& group) {
  const auto [rows, columns] = within(weights, group);
  weights[weights.size() - 2] = ceil_div(weights[weights.size() - 2], rows);
  weights.back() = ceil_div(weights.back(), columns);
  return weights;
}

void check_column_groups(std::string_view bytes, size_t group_columns, bool may_be_shuffled) {
  const size_t columns = bytes.size() / sizeof(int32_t);
  std::vector<uint32_t> members(ceil_div(columns, group_columns));
  for (size_t column = 0; column < columns; ++column) {
    const auto group = element<int32_t>(bytes, column);
    if (group < 0 || static_cast<size_t>(group) >= members.size()) {
      throw InputError("column {} is in group {}, which is out of range: there are {}", column, group, members.size());
    }
    ++members[group];
  }
  for (size_t group = 0; group < members.size(); ++group) {
    const size_t expected = std::min(group_columns, columns - group * group_columns);
    if (members[group] != expected) {
      throw InputError("group {} has {} columns, but the group size calls for {}", group, members[group], expected);
    }
  }
  if (!may_be_shuffled && is_shuffled(bytes, group_columns)) {
    throw InputError("the groups are not in order, though the settings say so. Set desc_act, and not static_groups");
  }
}

}  // namespace

size_t group_size(const Config& settings, std::string_view key, std::optional<size_t> fallback) {
  if (settings.find<int64_t>(key) == -1) return kWhole;
  return settings.count(key, fallback);
}

size_t implied_group_size(uint64_t columns, uint64_t groups) {
  if (groups <= 1) return kWhole;
  const uint64_t least = ceil_div(columns, groups);
  return ceil_div(columns, std::bit_ceil(least)) == groups ? std::bit_ceil(least) : least;
}

Group block_of(const Config& settings, std::string_view key) {
  const auto block = settings.get<std::vector<int64_t>>(key);
  if (block.size() != 2 || block[0] < 1 || block[1] < 1) throw settings.error(key, "should be [rows, columns]");
  return {static_cast<size_t>(block[0]), static_cast<size_t>(block[1])};
}

std::string describe(const Group& group) {
  if (group.rows == kWhole) return "one scale for the matrix";
  if (group.rows > 1) return std::format("a block size of {} by {}", group.rows, group.columns);
  return group.columns == kWhole ? "a group size of whole rows" : std::format("a group size of {}", group.columns);
}

bool scales_fit(const Shape& scales, const Shape& weights, const Group& group) {
  // Writers disagree on whether to keep axes of size 1.
  Shape found = scales;
  Shape expected = grid_of(weights, group);
  std::erase(found, 1);
  std::erase(expected, 1);
  return found == expected;
}

void take_scales(Folding& folding, const std::string& name, const Shape& weights, const Group& group,
                 Encoding& encoding) {
  StoredTensor scales = folding.take(name, {DType::kF32, DType::kF16, DType::kBF16, DType::kF8E8M0, DType::kU8});
  if (!scales_fit(scales.shape, weights, group)) {
    throw folding.error(name, std::format("has the shape {}, but {} calls for {}", format_shape(scales.shape),
                                          describe(group), format_shape(grid_of(weights, group))));
  }
  const auto [rows, columns] = within(weights, group);
  if (weights.size() > 2 && weights[weights.size() - 2] % rows != 0) {
    throw folding.error(name, "is for a stack of matrices that end inside a block, which is not supported");
  }
  if (scales.dtype == DType::kU8) scales.dtype = DType::kF8E8M0;
  encoding.layout = Layout::kGrouped;
  encoding.scales = plane_of(scales);
  encoding.group_rows = rows;
  encoding.group_columns = columns;
}

bool is_shuffled(std::string_view column_groups, size_t group_columns) {
  for (size_t column = 0; column < column_groups.size() / sizeof(int32_t); ++column) {
    if (element<uint32_t>(column_groups, column) != column / group_columns) return true;
  }
  return false;
}

void take_column_groups(Folding& folding, const std::string& name, size_t columns, bool may_be_shuffled,
                        Encoding& encoding) {
  StoredTensor groups = folding.take(name, {DType::kI32}, {columns}, "the matrix");
  if (may_be_shuffled && encoding.group_columns < columns) encoding.column_groups = plane_of(groups);
  folding.check_later(name, std::move(groups),
                      [size = encoding.group_columns, may_be_shuffled](std::string_view bytes) {
                        check_column_groups(bytes, size, may_be_shuffled);
                      });
}

StoredTensor take_input_major_groups(Folding& folding, const std::string& module, const Shape& weights,
                                     const Group& group, Encoding& encoding) {
  const uint64_t groups = grid_of(weights, group).back();
  encoding.group_columns = within(weights, group).columns;
  encoding.scales = plane_of(folding.take(module + ".scales", Folding::kFloats, {groups, weights[0]},
                                          std::format("{} at {} bits", describe(group), encoding.bits)));
  StoredTensor zeros =
      folding.take(module + ".qzeros", {DType::kI32}, {groups, ceil_div(weights[0] * encoding.bits, 32)},
                   std::format("{} at {} bits", describe(group), encoding.bits));
  encoding.zeros = plane_of(zeros);
  return zeros;
}

}  // namespace pintpot
