#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace pintpot {

/// The element types of safetensors.
enum class DType {
  kBool,
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kU64,
  kI64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kC64,
  kF8E4M3,
  kF8E5M2,
  kF8E8M0,
  kF8E4M3Fnuz,
  kF8E5M2Fnuz,
  kF6E2M3,
  kF6E3M2,
  kF4,
};

size_t dtype_bits(DType type);
inline size_t dtype_bytes(DType type) { return dtype_bits(type) / 8; }

/// As safetensors spells it, such as "BF16".
std::string_view dtype_name(DType type);
std::optional<DType> dtype_from_name(std::string_view name);

/// f32, f16 or bf16: the types that kernels read.
constexpr bool is_plain_float(DType type) { return type == DType::kF32 || type == DType::kF16 || type == DType::kBF16; }

}  // namespace pintpot
