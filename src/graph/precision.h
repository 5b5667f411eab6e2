#pragma once

#include "tensor/dtype.h"

namespace pintpot {

/// What `--precision` means on one device. By default nothing is rounded.
struct Precision {
  /// The type of a matmul's inputs, by that of its weight. Quantized weights count as bf16.
  DType for_f32 = DType::kF32, for_bf16 = DType::kF32, for_f16 = DType::kF32;
  /// The base's linear layers, but the head, are rounded to int8 with a scale for each row.
  bool int8 = false;
  /// Quantized weights are multiplied as integers, by their codes.
  bool multiplies_codes = false;
  /// A model in bf16 keeps its KV cache in that type, even where matmuls take f32.
  bool narrows_cache = false;

  static Precision all(DType operands) { return {operands, operands, operands}; }
  DType operand_type(DType stored) const {
    return stored == DType::kBF16 ? for_bf16 : stored == DType::kF16 ? for_f16 : for_f32;
  }
};

}  // namespace pintpot
