// What every kernel shares: how each stored type is read and written, and how each precision multiplies.
// Compiled once for each instruction set, hence the toggling guard.
#if defined(PINTPOT_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PINTPOT_CPU_VECTORS_INL_H
#undef PINTPOT_CPU_VECTORS_INL_H
#else
#define PINTPOT_CPU_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <cstring>
#include <type_traits>

#include "tensor/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Bf16 = hwy::bfloat16_t;
using F16 = hwy::float16_t;
using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
using WordTag = hn::RebindToUnsigned<FloatTag>;
using Words = hn::Vec<WordTag>;

constexpr FloatTag kFloats;
constexpr WordTag kWords;
constexpr size_t kLanes = hn::MaxLanes(kFloats);
constexpr size_t kVectorBytes = kLanes * sizeof(float);

/// A register tile is kTileRows by kTileColumns accumulators, beside one register for each row and one for a column.
constexpr size_t kTileRows = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 3 : 6;
constexpr size_t kTileColumns = 4;

/// Calls `body(std::type_identity<T>)` with the C++ type of a plain float.
template <class Body>
HWY_INLINE void with_type(DType type, const Body& body) {
  if (type == DType::kBF16) return body(std::type_identity<Bf16>());
  if (type == DType::kF16) return body(std::type_identity<F16>());
  return body(std::type_identity<float>());
}

/// Calls `body(std::integral_constant<size_t, rows>)`, for 1 <= rows <= kTileRows.
template <size_t kRows = kTileRows, class Body>
HWY_INLINE void with_tile_rows(size_t rows, const Body& body) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return with_tile_rows<kRows - 1>(rows, body);
  }
  body(std::integral_constant<size_t, kRows>());
}

/// Loads through bytes, because a tensor may start at any address.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_raw(Tag tag, const std::byte* from) {
  return hn::BitCast(tag, hn::LoadU(hn::Repartition<uint8_t, Tag>(), reinterpret_cast<const uint8_t*>(from)));
}

template <class Tag>
HWY_INLINE void store_raw(hn::Vec<Tag> values, Tag /*tag*/, std::byte* to) {
  const hn::Repartition<uint8_t, Tag> bytes;
  hn::StoreU(hn::BitCast(bytes, values), bytes, reinterpret_cast<uint8_t*>(to));
}

/// Elements [index, index + count) of a row as f32; the lanes beyond `count` are zero.
template <class T>
HWY_INLINE Floats load(const void* row, size_t index, size_t count = kLanes) {
  const std::byte* from = static_cast<const std::byte*>(row) + index * sizeof(T);
  if (HWY_UNLIKELY(count < kLanes)) {
    std::byte padded[kVectorBytes] = {};
    std::memcpy(padded, from, count * sizeof(T));
    if constexpr (std::is_same_v<T, float>) {
      return load_raw(kFloats, padded);
    } else {
      return hn::PromoteTo(kFloats, load_raw(hn::Rebind<T, FloatTag>(), padded));
    }
  }
  if constexpr (std::is_same_v<T, float>) {
    return load_raw(kFloats, from);
  } else {
    return hn::PromoteTo(kFloats, load_raw(hn::Rebind<T, FloatTag>(), from));
  }
}

/// Rounds to nearest, ties to even.
template <class T>
HWY_INLINE auto narrow(Floats values) {
  if constexpr (std::is_same_v<T, float>) {
    return values;
  } else {
    return hn::DemoteTo(hn::Rebind<T, FloatTag>(), values);
  }
}

template <class T>
HWY_INLINE void store(Floats values, void* row, size_t index, size_t count = kLanes) {
  std::byte* to = static_cast<std::byte*>(row) + index * sizeof(T);
  if (HWY_LIKELY(count >= kLanes)) return store_raw(narrow<T>(values), hn::Rebind<T, FloatTag>(), to);
  std::byte whole[kVectorBytes];
  store_raw(narrow<T>(values), hn::Rebind<T, FloatTag>(), whole);
  std::memcpy(to, whole, count * sizeof(T));
}

/// Calls `body(index, count)` for each vector of a row. Only the last count can be below kLanes.
template <class Body>
HWY_INLINE void for_each_vector(size_t columns, const Body& body) {
  size_t index = 0;
  for (; index + kLanes <= columns; index += kLanes) body(index, kLanes);
  if (index < columns) body(index, columns - index);
}

template <class From, class To>
HWY_INLINE void convert_row(const void* from, void* to, size_t columns) {
  for_each_vector(columns, [&](size_t i, size_t n) HWY_ATTR { store<To>(load<From>(from, i, n), to, i, n); });
}

/// Lane j of vector i becomes lane i of vector j, by riffling the two halves log2(kLanes) times.
HWY_INLINE void transpose(Words (&square)[kLanes]) {
#if HWY_TARGET == HWY_AVX2
  // Here a riffle of whole vectors takes two shuffles. Riffling within each half, and then swapping halves, takes one.
  PINTPOT_UNROLL
  for (size_t round = 0; round < 2; ++round) {
    Words mixed[kLanes];
    PINTPOT_UNROLL
    for (size_t i = 0; i < kLanes; i += 2) {
      const size_t from = i / 4 * 4 + i % 4 / 2;
      mixed[i] = hn::InterleaveLower(kWords, square[from], square[from + 2]);
      mixed[i + 1] = hn::InterleaveUpper(kWords, square[from], square[from + 2]);
    }
    PINTPOT_UNROLL
    for (size_t i = 0; i < kLanes; ++i) square[i] = mixed[i];
  }
  PINTPOT_UNROLL
  for (size_t i = 0; i < 4; ++i) {
    const Words lower = hn::ConcatLowerLower(kWords, square[i + 4], square[i]);
    square[i + 4] = hn::ConcatUpperUpper(kWords, square[i + 4], square[i]);
    square[i] = lower;
  }
#else
  PINTPOT_UNROLL
  for (size_t round = 1; round < kLanes; round *= 2) {
    Words mixed[kLanes];
    PINTPOT_UNROLL
    for (size_t i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(kWords, square[i], square[i + kLanes / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(kWords, square[i], square[i + kLanes / 2]);
    }
    PINTPOT_UNROLL
    for (size_t i = 0; i < kLanes; ++i) square[i] = mixed[i];
  }
#endif
}

/// Matmuls of T that accumulate in f32. Each lane takes a cell of 32 bits: one f32, or two neighbouring bf16.
template <class T>
struct DotProduct {
  using Tag = hn::Repartition<T, FloatTag>;
  using Operand = hn::Vec<Tag>;
  static constexpr size_t kPerCell = std::is_same_v<T, float> ? 1 : 2;
  static constexpr size_t kPerVector = kLanes * kPerCell;

  template <class Stored>
  static HWY_INLINE Operand read(const std::byte* from) {
    if constexpr (std::is_same_v<Stored, T>) {
      return load_raw(Tag(), from);
    } else if constexpr (kPerCell == 1) {
      return load<Stored>(from, 0);
    } else {
      return hn::OrderedDemote2To(Tag(), load<Stored>(from, 0), load<Stored>(from, kLanes));
    }
  }

  static HWY_INLINE Operand broadcast_cell(const std::byte* from) {
    float cell = 0;
    std::memcpy(&cell, from, sizeof cell);
    return hn::BitCast(Tag(), hn::Set(kFloats, cell));
  }

  static HWY_INLINE Floats accumulate(Operand a, Operand b, Floats sum) {
    if constexpr (kPerCell == 1) {
      return hn::MulAdd(a, b, sum);
    } else if constexpr (HWY_NATIVE_DOT_BF16) {
      Floats unused = hn::Zero(kFloats);
      return hn::ReorderWidenMulAccumulate(kFloats, a, b, sum, unused);
    } else {
      return hn::Add(sum, hn::WidenMulPairwiseAdd(kFloats, a, b));
    }
  }
};

/// Calls `body(std::type_identity<T>)` with the type of a matmul's operands, f32 or bf16.
template <class Body>
HWY_INLINE void with_operand_type(DType type, const Body& body) {
  if (type == DType::kBF16) return body(std::type_identity<Bf16>());
  return body(std::type_identity<float>());
}

constexpr float kLog2E = 1.44269504088896341F;

/// 2^x for x <= 127, within 2e-7, and exactly 0 from -127 down, which masks rely on.
HWY_INLINE Floats exp2(Floats x) {
  x = hn::Max(hn::Set(kFloats, -127.0F), x);
  // Adding 1.5 * 2^23 rounds to an integer and leaves it, with the exponent's bias, in the low bits.
  const Floats magic = hn::Set(kFloats, 0x1.8p23F + 127);
  const Floats shifted = hn::Add(x, magic);
  const Floats fraction = hn::Sub(x, hn::Sub(shifted, magic));
  Floats series = hn::Set(kFloats, 1.540353039e-4F);  // (ln 2)^n / n!
  PINTPOT_UNROLL
  for (const float term : {1.333355815e-3F, 9.618129108e-3F, 5.550410866e-2F, 2.402265070e-1F, 6.931471806e-1F, 1.0F}) {
    series = hn::MulAdd(series, fraction, hn::Set(kFloats, term));
  }
  return hn::Mul(series, hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<FloatTag>(), shifted))));
}

/// Within 2e-7.
HWY_INLINE Floats tanh(Floats x) {
  const Floats one = hn::Set(kFloats, 1.0F);
  const Floats decay = exp2(hn::Mul(hn::Abs(x), hn::Set(kFloats, -2 * kLog2E)));
  return hn::CopySign(hn::Div(hn::Sub(one, decay), hn::Add(one, decay)), x);
}

HWY_INLINE Floats soft_capped(Floats x, float cap) {
  return hn::Mul(tanh(hn::Mul(x, hn::Set(kFloats, 1 / cap))), hn::Set(kFloats, cap));
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
