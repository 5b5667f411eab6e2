#pragma once

#include <cstdint>
#include <string_view>

#include "tensor/encoding.h"

namespace pintpot::gguf {

constexpr std::string_view kMagic = "GGUF";
constexpr uint32_t kVersion = 3;
constexpr uint64_t kDefaultAlignment = 32;
constexpr size_t kMaxParts = 999;
/// Holds pintpot_config.json. Ollama would rename a key that did not start with "general." when it quantizes.
constexpr const char* kTuneRecordKey = "general.pintpot.config";

enum class ValueType : uint8_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64 };

enum class TokenType : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

struct TensorType {
  uint32_t id;
  std::string_view name;
  Layout layout;
  /// The type itself, or for a block type its dequantized type.
  DType dtype = DType::kBF16;

  constexpr BlockSize block() const {
    return layout == Layout::kPlain ? BlockSize{1, dtype == DType::kF32 ? 4U : 2U} : block_size(layout);
  }
};

constexpr TensorType kF32{0, "F32", Layout::kPlain, DType::kF32};
constexpr TensorType kF16{1, "F16", Layout::kPlain, DType::kF16};
constexpr TensorType kBF16{30, "BF16", Layout::kPlain, DType::kBF16};
constexpr TensorType kQ8Zero{8, "Q8_0", Layout::kQ8Zero};
constexpr TensorType kQ4Zero{2, "Q4_0", Layout::kQ4Zero};
constexpr TensorType kQ4One{3, "Q4_1", Layout::kQ4One};
constexpr TensorType kQ5Zero{6, "Q5_0", Layout::kQ5Zero};
constexpr TensorType kQ5One{7, "Q5_1", Layout::kQ5One};
constexpr TensorType kQ4K{12, "Q4_K", Layout::kQ4K};
constexpr TensorType kQ5K{13, "Q5_K", Layout::kQ5K};
constexpr TensorType kQ6K{14, "Q6_K", Layout::kQ6K};

/// Throws InputError, naming the type, for one that is not above.
const TensorType& tensor_type(uint32_t id);

}  // namespace pintpot::gguf
