#pragma once

#include "backends/cuda/kernels/portable.h"

// How each row-major encoding becomes weights. The input-major ones are arranged by the CPU on their way here.
namespace pintpot::cuda {

/// A thread decodes this many neighbours at once, where the encoding allows.
constexpr uint32_t kRun = 32;

/// Bytes in registers, fetched by the widest loads that their address allows.
template <uint32_t kCount>
class Bytes {
 public:
  PINTPOT_DEVICE explicit Bytes(const std::byte* from) {
    struct alignas(16) Four {
      uint32_t words[4];
    };
    const auto address = reinterpret_cast<uintptr_t>(from);
    if (kCount % 16 == 0 && address % 16 == 0) {
      PINTPOT_UNROLLED
      for (uint32_t i = 0; i + 16 <= kCount; i += 16) {
        const Four four = element<Four>(from + i);
        PINTPOT_UNROLLED
        for (uint32_t j = 0; j < 4; ++j) words_[i / 4 + j] = four.words[j];
      }
    } else if (kCount % 4 == 0 && address % 4 == 0) {
      gather<uint32_t>(from);
    } else {
      // Runs of several bytes lie at even addresses in every layout that has runs.
      gather<std::conditional_t<kCount % 2 == 0, uint16_t, uint8_t>>(from);
    }
  }

  /// Up to 32 bits.
  PINTPOT_DEVICE uint32_t field(uint32_t first_bit, uint32_t bits) const {
    const uint32_t shift = first_bit % 32;
    uint32_t value = words_[first_bit / 32] >> shift;
    if (shift + bits > 32) value |= words_[first_bit / 32 + 1] << (32 - shift);
    return bits == 32 ? value : value & ((1U << bits) - 1);
  }
  PINTPOT_DEVICE uint32_t operator[](uint32_t i) const { return field(8 * i, 8); }

 private:
  template <class Unit>
  PINTPOT_DEVICE void gather(const std::byte* from) {
    PINTPOT_UNROLLED
    for (uint32_t i = 0; i + sizeof(Unit) <= kCount; i += sizeof(Unit)) {
      words_[i / 4] |= static_cast<uint32_t>(element<Unit>(from + i)) << i % 4 * 8;
    }
  }

  uint32_t words_[(kCount + 3) / 4 + 1] = {};
};

template <uint32_t kCount>
PINTPOT_DEVICE void read_floats(const std::byte* from, DType dtype, float (&out)[kCount]) {
  if (dtype == DType::kF32) {
    const Bytes<4 * kCount> bytes(from);
    PINTPOT_UNROLLED
    for (uint32_t i = 0; i < kCount; ++i) out[i] = from_bits(bytes.field(32 * i, 32));
    return;
  }
  const Bytes<2 * kCount> bytes(from);
  if (dtype == DType::kF16) {
    PINTPOT_UNROLLED
    for (uint32_t i = 0; i < kCount; ++i) out[i] = from_f16(bytes.field(16 * i, 16));
  } else {
    PINTPOT_UNROLLED
    for (uint32_t i = 0; i < kCount; ++i) out[i] = from_bf16(bytes.field(16 * i, 16));
  }
}

/// A Panel on the GPU, with what it needs of its Encoding. Positions count from the corner of the whole matrix.
struct GpuPanel {
  /// Stored columns [column, column + kCount) of a row. kCount is 1, or kRun from a multiple of it if `has_runs`.
  template <uint32_t kCount>
  PINTPOT_DEVICE void decode(uint32_t row, uint32_t column, float (&out)[kCount]) const {
    if (interleaved_rows > 0) {
      const uint32_t within = row % interleaved_rows;
      row += (within < interleaved_rows / 2 ? 2 * within : 2 * within - interleaved_rows + 1) - within;
    }
    const std::byte* line = at(kCodes, row * stride_bits / 8);
    switch (layout) {
      case Layout::kPlain:
        return read_floats(line + uint64_t{column} * float_bytes(dtype), dtype, out);
      case Layout::kGrouped:
        return decode_grouped(row, column, out);
      case Layout::kQ4K:
      case Layout::kQ5K:
        return decode_large_block(line + column / 256 * block_bytes, column % 256, out);
      case Layout::kQ6K:
        return decode_six_bits(line + column / 256 * block_bytes, column % 256, out);
      default:
        return decode_small_block(line + column / 32 * block_bytes, kCount == 1 ? column % 32 : 0, out);
    }
  }

  /// In the matrix's own order of columns, or in the stored one.
  PINTPOT_DEVICE float weight(uint32_t row, uint32_t column, bool as_stored) const {
    float value[1];
    decode(row, as_stored || positions == nullptr ? column : element<uint32_t>(positions, column), value);
    return value[0];
  }

  /// These count from the panel's own corner.
  GpuPanel slice_rows(size_t first, size_t count) const {
    GpuPanel part = *this;
    part.first_row += first;
    part.rows = count;
    return part;
  }
  bool is_plain() const { return layout == Layout::kPlain && interleaved_rows == 0; }
  Matrix plain() const {
    const std::byte* corner = at(kCodes, first_row * stride_bits / 8 + uint64_t{first_column} * float_bytes(dtype));
    return {const_cast<std::byte*>(corner), dtype, rows, columns, stride_bits / 8};
  }

  uintptr_t origins[kPlaneCount] = {};
  const uint32_t* positions = nullptr;
  const float* codebook = nullptr;
  const float* scale_codebook = nullptr;
  uint64_t stride_bits = 0;
  uint32_t first_row = 0, rows = 0, first_column = 0, columns = 0;
  uint32_t groups = 0, group_columns = 0, group_rows = 1, outer_group = 0, interleaved_rows = 0;
  uint32_t bits = 0, block_bytes = 0;
  float scale_factor = 1, scale_offset = 0, zero = 0;
  DType dtype = DType::kF32, codes = DType::kU8, scales = DType::kBool, zeros = DType::kBool;
  Layout layout = Layout::kPlain;
  /// See Encoding::row_alignment.
  bool runs_on = false;
  bool has_runs = false;

 private:
  PINTPOT_ANYWHERE const std::byte* at(PlaneIndex plane, uint64_t offset) const {
    return reinterpret_cast<const std::byte*>(origins[plane] + offset);  // NOLINT(performance-no-int-to-ptr)
  }

  static PINTPOT_DEVICE float half_at(const std::byte* from) { return from_f16(element<uint16_t>(from)); }

  PINTPOT_DEVICE float scale_at(uint64_t index) const {
    if (outer_group > 0) {
      const float inner = element<float>(scale_codebook, element<uint8_t>(at(kScales, index)));
      return inner * element<float>(at(kOuterScales, 0), static_cast<uint32_t>(index) / outer_group) + scale_offset;
    }
    if (scales != DType::kF8E8M0) return float_at(at(kScales, 0), index, scales) * scale_factor;
    return from_bits(std::max<uint32_t>(element<uint8_t>(at(kScales, index)) << 23, 1U << 22));
  }

  PINTPOT_DEVICE float zero_at(uint32_t row, uint32_t group, uint64_t index) const {
    if (zeros == DType::kBool) return zero;
    if (zeros == DType::kU8) return element<uint8_t>(at(kZeros, index));
    if (zeros == DType::kI8) return element<int8_t>(at(kZeros, index));
    const uint32_t bit = row * bits;
    const auto word = [&](uint64_t line) { return element<uint32_t>(at(kZeros, 0), line * groups + group); };
    uint32_t field = word(bit / 32) >> bit % 32;
    if (bit % 32 + bits > 32) field |= word(bit / 32 + 1) << (32 - bit % 32);
    return field & ((1U << bits) - 1);
  }

  template <uint32_t kBits, uint32_t kCount>
  static PINTPOT_DEVICE void unpack(const std::byte* from, bool high_half_first, uint32_t (&out)[kCount]) {
    const Bytes<kCount * kBits / 8> bytes(from);
    PINTPOT_UNROLLED
    for (uint32_t i = 0; i < kCount; ++i) {
      out[i] = kBits == 4 && high_half_first ? bytes.field((i ^ 1) * kBits, kBits) : bytes.field(i * kBits, kBits);
    }
  }

  template <uint32_t kCount>
  PINTPOT_DEVICE void read_codes(uint64_t bit, uint32_t (&out)[kCount]) const {
    const std::byte* from = at(kCodes, bit / 8);
    if constexpr (kCount == 1) {
      const uint32_t shift = bit % 8 ^ (runs_on && bits == 4 ? 4 : 0);
      const uint32_t next = shift + bits > 8 ? element<uint8_t>(from + 1) : 0;
      out[0] = (element<uint8_t>(from) | next << 8) >> shift & ((1U << bits) - 1);
    } else if (bits == 4) {
      unpack<4>(from, runs_on, out);
    } else if (bits == 8) {
      unpack<8>(from, false, out);
    } else if (bits == 3) {
      unpack<3>(from, false, out);
    } else if (bits == 5) {
      unpack<5>(from, false, out);
    } else {
      unpack<6>(from, false, out);
    }
  }

  template <uint32_t kCount>
  PINTPOT_DEVICE void decode_grouped(uint32_t row, uint32_t column, float (&out)[kCount]) const {
    const uint32_t group =
        origins[kColumnGroups] != 0 ? element<uint32_t>(at(kColumnGroups, 0), column) : column / group_columns;
    const uint64_t index =
        runs_on ? (uint64_t{row} * columns + column) / group_columns : uint64_t{row / group_rows} * groups + group;
    const float scale = scale_at(index);
    const float zero_point = zero_at(row, group, index);
    uint32_t code[kCount];
    read_codes(row * stride_bits + uint64_t{column} * bits, code);
    const auto weigh = [&](auto meaning) {
      PINTPOT_UNROLLED
      for (uint32_t i = 0; i < kCount; ++i) out[i] = (meaning(code[i]) - zero_point) * scale;
    };
    if (codebook != nullptr) return weigh([&](uint32_t c) { return element<float>(codebook, c); });
    // The lowest bits of 2^23 count units, and GPUs convert integers slowly.
    if (codes == DType::kU8) return weigh([](uint32_t c) { return from_bits(0x4B000000 | c) - 0x1p23F; });
    if (codes == DType::kI8) return weigh([](uint32_t c) { return static_cast<float>(static_cast<int8_t>(c)); });
    if (codes == DType::kF8E5M2) return weigh([](uint32_t c) { return from_f16(c << 8); });
    // Read as an f16, whose exponent has one bit more and so a bias that is larger by 8.
    weigh([](uint32_t c) { return from_f16((c & 0x80) << 8 | (c & 0x7f) << 7) * 256; });
  }

  /// An f16 scale, for Q4_1 and Q5_1 an f16 minimum, for Q5 the codes' fifth bits, then the codes.
  template <uint32_t kCount>
  PINTPOT_DEVICE void decode_small_block(const std::byte* block, uint32_t first, float (&out)[kCount]) const {
    const float scale = half_at(block);
    if (layout == Layout::kQ8Zero) {
      const Bytes<kCount> bytes(block + 2 + first);
      PINTPOT_UNROLLED
      for (uint32_t i = 0; i < kCount; ++i) out[i] = static_cast<int8_t>(bytes[i]) * scale;
      return;
    }
    const bool has_fifth = layout == Layout::kQ5Zero || layout == Layout::kQ5One;
    const bool has_minimum = layout == Layout::kQ4One || layout == Layout::kQ5One;
    const uint32_t fifth = has_fifth ? Bytes<4>(block + block_bytes - 20).field(0, 32) >> first : 0;
    const float minimum = has_minimum ? half_at(block + 2) : (has_fifth ? -16 : -8) * scale;
    const Bytes<(kCount + 1) / 2> bytes(block + block_bytes - 16 + first % 16);
    PINTPOT_UNROLLED
    for (uint32_t i = 0; i < kCount; ++i) {
      const uint32_t code = (bytes[i % 16] >> (first + i) / 16 * 4 & 15) | (fifth >> i & 1) << 4;
      out[i] = fmaf(code, scale, minimum);
    }
  }

  /// Two f16 factors, for each 32 weights a 6-bit scale and minimum, for Q5_K the fifth bits, the codes.
  template <uint32_t kCount>
  PINTPOT_DEVICE void decode_large_block(const std::byte* block, uint32_t first, float (&out)[kCount]) const {
    const uint32_t group = first / 32;
    const auto factor = [&](uint32_t kind) {
      const uint32_t own = element<uint8_t>(block + 4 + 4 * kind + group % 4);
      const uint32_t later = (element<uint8_t>(block + 12 + group % 4) >> 4 * kind & 15) | (own >> 6) << 4;
      return (group < 4 ? own & 63 : later) * half_at(block + 2 * kind);
    };
    const float scale = factor(0);
    const float minimum = factor(1);
    const Bytes<kCount> low(block + block_bytes - 128 + group / 2 * 32 + first % 32);
    const Bytes<kCount> fifth(block + 16 + first % 32);
    const uint32_t has_fifth = layout == Layout::kQ5K ? 1 : 0;
    PINTPOT_UNROLLED
    for (uint32_t i = 0; i < kCount; ++i) {
      out[i] = fmaf((low[i] >> group % 2 * 4 & 15) | (fifth[i] >> group & has_fifth) << 4, scale, -minimum);
    }
  }

  /// 128 bytes of low halves, 64 of top bits, an 8-bit scale for each 16 weights, and an f16 factor.
  template <uint32_t kCount>
  PINTPOT_DEVICE void decode_six_bits(const std::byte* block, uint32_t first, float (&out)[kCount]) const {
    const uint32_t within = first % 128;
    const Bytes<kCount> low(block + first / 128 * 64 + within % 64);
    const Bytes<kCount> top(block + 128 + first / 128 * 32 + within % 32);
    PINTPOT_UNROLLED
    for (uint32_t i = 0; i < kCount; ++i) {
      const int code = (low[i] >> within / 64 * 4 & 15) | (top[i] >> within / 32 * 2 & 3) << 4;
      out[i] = (code - 32) * (element<int8_t>(block + 192 + first / 16 + i / 16) * half_at(block + 208));
    }
  }
};

/// out = the panel, rounded once.
struct Decode {
  Extent extent() const { return extent_of(panel.rows, ceil_div(panel.columns, step())); }

  PINTPOT_DEVICE void at(uint32_t row, uint32_t item) const {
    const uint32_t column = item * step();
    if (step() == 1)
      return out.set(row, column, panel.weight(panel.first_row + row, panel.first_column + column, as_stored));
    float weights[kRun];
    panel.decode(panel.first_row + row, panel.first_column + column, weights);
    if (out.dtype == DType::kF32) {
      PINTPOT_UNROLLED
      for (uint32_t i = 0; i < kRun; ++i) out.set(row, column + i, weights[i]);
      return;
    }
    struct alignas(16) Eight {
      uint16_t halves[8];
    };
    PINTPOT_UNROLLED
    for (uint32_t first = 0; first < kRun; first += 8) {
      Eight eight;
      PINTPOT_UNROLLED
      for (uint32_t i = 0; i < 8; ++i) {
        eight.halves[i] = out.dtype == DType::kF16 ? to_f16(weights[first + i]) : to_bf16(weights[first + i]);
      }
      element<Eight>(out.corner(row, column + first)) = eight;
    }
  }

  constexpr uint32_t step() const { return panel.has_runs && (as_stored || panel.positions == nullptr) ? kRun : 1; }

  GpuPanel panel;
  bool as_stored;
  /// Its rows are aligned to 16 bytes.
  View out;
};

/// Each row of `out` gets its target's row of the matrix, if that is in the panel.
struct DecodeTargets {
  Extent extent() const { return out.extent(); }

  PINTPOT_DEVICE void at(uint32_t row, uint32_t column) const {
    const uint32_t target = element<int32_t>(targets, row);
    if (target - panel.first_row < panel.rows) out.set(row, column, panel.weight(target, column, false));
  }

  GpuPanel panel;
  const int32_t* targets;
  View out;
};

/// Fills in the panel's part of a draft: codes around a middle, under a bf16 scale for each kRun.
struct RoundToDraft {
  Extent extent() const { return extent_of(panel.rows, ceil_div(panel.columns, kRun)); }

  PINTPOT_DEVICE void at(uint32_t own_row, uint32_t item) const {
    const uint32_t row = panel.first_row + own_row;
    const uint32_t group = panel.first_column / kRun + item;
    const auto weight = [&](uint32_t i) {
      return item * kRun + i < panel.columns ? panel.weight(row, group * kRun + i, false) : 0;
    };
    // The largest takes the lowest code, which has no opposite.
    float largest = 0;
    for (uint32_t i = 0; i < kRun; ++i) largest = fabsf(weight(i)) > fabsf(largest) ? weight(i) : largest;
    const float scale = from_bf16(to_bf16(-largest / draft.zero));
    const uint64_t index = uint64_t{row} * draft.groups + group;
    element<uint16_t>(scales, index) = to_bf16(scale);

    uint64_t pending = 0;
    for (uint32_t i = 0, filled = 0, word = 0; i < kRun; ++i) {
      const float steps = scale == 0 ? 0 : rintf(weight(i) / scale);
      pending |= static_cast<uint64_t>(fminf(fmaxf(steps + draft.zero, 0), 2 * draft.zero - 1)) << filled;
      filled += draft.bits;
      if (filled < 32) continue;
      element<uint32_t>(codes, index * draft.bits + word++) = static_cast<uint32_t>(pending);
      pending >>= 32;
      filled -= 32;
    }
  }

  GpuPanel panel;
  GpuPanel draft;
  std::byte* codes;
  std::byte* scales;
};

using EncodingKernels = KernelList<Decode, DecodeTargets, RoundToDraft>;

}  // namespace pintpot::cuda
