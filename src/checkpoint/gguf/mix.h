#pragma once

#include <span>
#include <string_view>

#include "checkpoint/config.h"
#include "checkpoint/gguf/format.h"
#include "checkpoint/tensor.h"

namespace pintpot::gguf {

/// One of llama.cpp's file types: which type each tensor gets.
struct Mix {
  /// The value of --to.
  std::string_view name;
  /// general.file_type
  uint32_t id;
  TensorType usual;
  /// Whether the tensors most sensitive to quantization get more bits.
  bool is_medium = false;

  /// `tensor` is GGUF's name; `is_head` holds for a tied embedding too.
  TensorType type_of(std::string_view tensor, const Shape& shape, bool is_head, const Config& config) const;
};

std::span<const Mix> mixes();

}  // namespace pintpot::gguf
