#include "checkpoint/gguf/mix.h"

#include <array>
#include <charconv>

namespace pintpot::gguf {
namespace {

constexpr auto kMixes = std::to_array<Mix>({{"f32", 0, kF32},
                                            {"f16", 1, kF16},
                                            {"bf16", 32, kBF16},
                                            {"q8_0", 7, kQ8Zero},
                                            {"q6_k", 18, kQ6K},
                                            {"q5_k_m", 17, kQ5K, true},
                                            {"q4_k_m", 15, kQ4K, true},
                                            {"q4_0", 2, kQ4Zero}});

/// The first and last eighths of the layers, and every third between.
bool gets_more_bits(std::string_view tensor, size_t layers) {
  size_t layer = 0;
  std::from_chars(tensor.data() + tensor.find('.') + 1, tensor.data() + tensor.size(), layer);
  return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

/// The fallback type for rows that are not a whole number of blocks.
TensorType fit_to(size_t columns, const TensorType& type) {
  if (columns % type.block().weights == 0) return type;
  if (columns % kQ8Zero.block().weights != 0) return kF16;
  return type.layout == Layout::kQ4K ? kQ5Zero : type.layout == Layout::kQ5K ? kQ5One : kQ8Zero;
}

}  // namespace

TensorType Mix::type_of(std::string_view tensor, const Shape& shape, bool is_head, const Config& config) const {
  if (shape.size() == 1) return kF32;
  if (usual.layout == Layout::kPlain) return usual;
  TensorType type = is_head && usual.layout != Layout::kQ8Zero ? kQ6K : usual;
  const bool has_values = tensor.ends_with(".attn_v.weight") || tensor.ends_with(".attn_qkv.weight");
  if (is_medium && (has_values || tensor.ends_with(".ffn_down.weight"))) {
    const size_t layers = config.count("num_hidden_layers");
    // In the 70B models, grouped-query attention makes V so small that a fifth bit costs almost nothing.
    const bool is_70b = layers == 80 && config.count("num_key_value_heads") < config.count("num_attention_heads");
    if (has_values && is_70b) type = kQ5K;
    if (gets_more_bits(tensor, layers)) type = kQ6K;
  }
  return fit_to(shape.back(), type);
}

std::span<const Mix> mixes() { return kMixes; }

}  // namespace pintpot::gguf
