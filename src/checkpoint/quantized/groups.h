#pragma once

#include <string>

#include "checkpoint/quantized/folding.h"

namespace pintpot {

/// A group extent that covers all rows or all columns.
constexpr size_t kWhole = SIZE_MAX;

/// The weights that share a scale.
struct Group {
  size_t rows = 1;
  size_t columns = kWhole;
};

/// The columns in a group, where -1 stands for all.
size_t group_size(const Config& settings, std::string_view key, std::optional<size_t> fallback = std::nullopt);
/// The size at which `columns` make that many groups: a power of two if one fits, since the last group may be short.
size_t implied_group_size(uint64_t columns, uint64_t groups);
/// The group that `key` gives as [rows, columns].
Group block_of(const Config& settings, std::string_view key);
/// For messages, such as "a group size of 128".
std::string describe(const Group& group);

/// Whether `scales` has one for each group of a row-major matrix, or stack of them.
bool scales_fit(const Shape& scales, const Shape& weights, const Group& group);
/// Takes the tensor of scales, which must fit, into an encoding of Layout::kGrouped.
void take_scales(Folding& folding, const std::string& name, const Shape& weights, const Group& group,
                 Encoding& encoding);

/// Whether a column-to-group index (g_idx) is out of order, as with act-order.
bool is_shuffled(std::string_view column_groups, size_t group_columns);
/// Takes the g_idx tensor. The encoding uses it only if `may_be_shuffled`, but its contents are always checked later.
void take_column_groups(Folding& folding, const std::string& name, size_t columns, bool may_be_shuffled,
                        Encoding& encoding);

/// Takes the scales and zero points of a GPTQ or AWQ module, and returns the latter.
StoredTensor take_input_major_groups(Folding& folding, const std::string& module, const Shape& weights,
                                     const Group& group, Encoding& encoding);

}  // namespace pintpot
