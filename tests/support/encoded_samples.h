// Matrices of random codes in every layout, for tests and kernel benchmarks.
#pragma once

#include <algorithm>
#include <cstring>
#include <random>

#include "tensor/panel.h"
#include "util/size.h"

namespace pintpot {

inline std::vector<Encoding> sample_encodings() {
  using enum Layout;
  using enum DType;
  const std::vector<float> codebook = {-1, -.7, -.5, -.4, -.3, -.2, -.1, 0, .08, .16, .25, .34, .44, .56, .72, 1};
  std::vector<float> scale_codebook(256);
  for (size_t i = 0; i < 256; ++i) scale_codebook[i] = i / 255.0F;
  const auto packed = [](std::string name, Layout layout, size_t bits, size_t group, DType sorted = kBool) {
    return Encoding{.name = std::move(name),
                    .layout = layout,
                    .bits = bits,
                    .row_alignment = 4,
                    .group_columns = group,
                    .scales = {kF16},
                    .zeros = {kI32},
                    .zeros_less_one = layout == kGptq,
                    .column_groups = {sorted}};
  };
  const auto nf4 = [&](std::string name, size_t group) {
    return Encoding{.name = std::move(name),
                    .layout = kGrouped,
                    .bits = 4,
                    .codebook = codebook,
                    .row_alignment = 0,
                    .group_columns = group,
                    .scales = {kU8},
                    .scale_codebook = scale_codebook,
                    .outer_scales = {kF32},
                    .outer_group = 256,
                    .scale_offset = 0.01};
  };
  return {
      {.name = "interleaved", .interleaved_rows = 8},
      {.name = "transposed", .layout = kTransposed},
      nf4("nf4", 64),
      nf4("nf4_32", 32),
      {.name = "mxfp4",
       .layout = kGrouped,
       .bits = 4,
       .codebook = {0, .5, 1, 1.5, 2, 3, 4, 6, 0, -.5, -1, -1.5, -2, -3, -4, -6},
       .group_columns = 32,
       .scales = {kF32}},
      {.name = "int8", .layout = kGrouped, .codes = kI8, .group_columns = kWholeRow, .scales = {kF32}},
      {.name = "fp8", .layout = kGrouped, .codes = kF8E4M3, .group_columns = 128, .group_rows = 24, .scales = {kF32}},
      packed("packed", kGrouped, 4, 96),
      packed("packed_16", kGrouped, 4, 16),
      packed("packed_48", kGrouped, 4, 48),
      packed("packed3_20", kGrouped, 3, 20),
      packed("packed8_16", kGrouped, 8, 16),
      packed("packed_sorted", kGrouped, 4, 32, kI32),
      packed("gptq", kGptq, 4, 128),
      packed("gptq_sorted", kGptq, 4, 128, kI32),
      packed("gptq2", kGptq, 2, 96),
      packed("gptq3_sorted", kGptq, 3, 32, kI32),
      packed("gptq8", kGptq, 8, 128),
      packed("gptq_40", kGptq, 4, 40),
      packed("awq", kAwq, 4, 128),
      {.name = "Q8_0", .layout = kQ8Zero},
      {.name = "Q4_0", .layout = kQ4Zero},
      {.name = "Q4_1", .layout = kQ4One, .interleaved_rows = 8},
      {.name = "Q5_0", .layout = kQ5Zero},
      {.name = "Q5_1", .layout = kQ5One},
      {.name = "Q4_K", .layout = kQ4K},
      {.name = "Q5_K", .layout = kQ5K},
      {.name = "Q6_K", .layout = kQ6K},
  };
}

/// Each plane has a buffer of exactly its size, so that the sanitizer sees any overrun.
struct EncodedSample {
  EncodedSample(const Encoding& e, size_t rows, size_t columns)
      : matrix{DType::kBF16, rows, columns, 0, 0, std::make_shared<Encoding>(e)} {
    std::mt19937_64 random(rows + columns);
    const PlaneRanges ranges = ranges_of(matrix, {0, rows, 0, columns});
    for (size_t plane = 0; plane < kPlaneCount; ++plane) {
      planes[plane].resize(ranges[plane].bytes);
      for (std::byte& byte : planes[plane]) byte = static_cast<std::byte>(random());
    }
    // A top byte of 0x3c makes a small number of any float type.
    const auto tame = [&](PlaneIndex plane, size_t first, size_t step) {
      for (size_t i = first; i < planes[plane].size(); i += step) planes[plane][i] = std::byte{0x3c};
    };
    if (const size_t block = block_size(e.layout).bytes; block > 0) {
      for (const size_t top : {size_t{1}, size_t{3}, block - 1}) tame(kCodes, top, block);
    } else if (!e.scales) {
      tame(kCodes, 1, 2);
    } else if (e.outer_scales) {
      tame(kOuterScales, 3, 4);
    } else {
      tame(kScales, dtype_bytes(e.scales.dtype) - 1, dtype_bytes(e.scales.dtype));
    }
    if (!e.column_groups) return;
    std::vector<uint32_t> groups(columns);
    for (size_t i = 0; i < columns; ++i) groups[i] = i / e.group_columns;
    std::ranges::shuffle(groups, random);
    std::memcpy(planes[kColumnGroups].data(), groups.data(), planes[kColumnGroups].size());
  }

  Panel part(const Rectangle& rectangle) const {
    const PlaneRanges ranges = ranges_of(matrix, rectangle);
    std::array<const std::byte*, kPlaneCount> data = {};
    for (size_t plane = 0; plane < kPlaneCount; ++plane) {
      if (ranges[plane].bytes > 0) data[plane] = planes[plane].data() + ranges[plane].offset;
    }
    return {matrix, rectangle, data};
  }
  Panel whole() const { return part({0, matrix.rows, 0, matrix.columns}); }

  StoredMatrix matrix;
  std::array<std::vector<std::byte>, kPlaneCount> planes;
};

}  // namespace pintpot
