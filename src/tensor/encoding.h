#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "tensor/dtype.h"

namespace pintpot {

/// How a matrix [rows, columns] lies in its files. Codes that share a word fill it from the lowest bits.
enum class Layout : uint8_t {
  /// Plain floats [rows, columns].
  kPlain,
  /// Codes [rows, columns], each row padded to `row_alignment`; scales [rows / group_rows, groups]; zero points in that
  /// shape as U8 or I8, or as I32 [rows * bits / 32, groups].
  kGrouped,

  // Input-major: a run of columns is one run of bytes.
  /// Plain floats [columns, rows]; or FP8 codes in that shape, with scales [groups, rows / group_rows].
  kTransposed,
  /// Codes in I32 [columns * bits / 32, rows]; scales [groups, rows]; zero points in I32 [groups, rows * bits / 32].
  kGptq,
  /// The same, but codes in I32 [columns, rows / 8]. A word of codes or zero points holds rows 0, 2, 4, 6, 1, 3, 5, 7.
  kAwq,

  // GGUF's blocks, which carry their own scales.
  kQ8Zero,
  kQ4Zero,
  kQ4One,
  kQ5Zero,
  kQ5One,
  kQ4K,
  kQ5K,
  kQ6K,
};

constexpr bool is_input_major(Layout layout) { return layout >= Layout::kTransposed && layout <= Layout::kAwq; }

struct BlockSize {
  size_t weights;
  size_t bytes;
  size_t code_bits;
};

/// Zeros unless the layout is one of GGUF's.
constexpr BlockSize block_size(Layout layout) {
  constexpr auto kSizes = std::to_array<BlockSize>(
      {{32, 34, 8}, {32, 18, 4}, {32, 20, 4}, {32, 22, 5}, {32, 24, 5}, {256, 144, 4}, {256, 176, 5}, {256, 210, 6}});
  return layout < Layout::kQ8Zero ? BlockSize{}
                                  : kSizes[static_cast<size_t>(layout) - static_cast<size_t>(Layout::kQ8Zero)];
}

/// A tensor beside a matrix's codes, such as its scales or zero points.
struct Plane {
  /// kBool if there is none.
  DType dtype = DType::kBool;
  uint32_t file = 0;
  uint64_t offset = 0;

  explicit operator bool() const { return dtype != DType::kBool; }
};

/// weight = (value of its code - its group's zero point) * its group's scale, in f32.
struct Encoding {
  /// As users know it, such as "nf4" or "Q4_K".
  std::string name;
  Layout layout = Layout::kPlain;
  /// GGUF's order of q and k rows: in each run of this many, stored rows 2i and 2i + 1 are rows i and i + half.
  size_t interleaved_rows = 0;

  /// kU8 for unsigned codes of `bits` bits; or kI8, kF8E4M3 or kF8E5M2.
  DType codes = DType::kU8;
  size_t bits = 8;
  /// What 4-bit codes stand for, if not for themselves. Those have no zero points.
  std::vector<float> codebook;
  /// In bytes. 0 is bitsandbytes' way: codes and groups run on across rows, and a byte's first code is its high half.
  size_t row_alignment = 1;

  /// The last group either way may be short.
  size_t group_columns = 0;
  size_t group_rows = 1;
  /// A plain float, F8_E8M0, or U8 indices into `scale_codebook`.
  Plane scales;
  float scale_factor = 1;
  /// Double quantization: scale = scale_codebook[index] * its outer scale (F32) + scale_offset.
  std::vector<float> scale_codebook;
  Plane outer_scales;
  size_t outer_group = 0;
  float scale_offset = 0;

  Plane zeros;
  /// The zero point of every group, if there is no plane of them.
  float zero = 0;
  /// GPTQ's first format stores them less one.
  bool zeros_less_one = false;

  /// I32 [columns]: each column's group, for act-order. Leave it out if the groups are in order, which costs less.
  Plane column_groups;
};

/// The width of a code, or 0 for plain floats.
inline size_t code_bits(const Encoding& e) { return e.scales ? e.bits : block_size(e.layout).code_bits; }

/// A group size that is larger than any row.
constexpr size_t kWholeRow = size_t{1} << 24;

/// Whether rows that wide are I8 codes under one scale, which int8 matmuls take as they are.
inline bool has_row_scales(const Encoding& e, size_t columns = kWholeRow) {
  return e.layout == Layout::kGrouped && e.codes == DType::kI8 && e.group_columns >= columns && !e.zeros &&
         e.zero == 0 && !e.column_groups;
}

}  // namespace pintpot
