#pragma once

#include <span>

#include "tensor/encoding.h"
#include "tensor/rounding_noise.h"

namespace pintpot::cpu {

/// Encodes finite weights as whole blocks of one of GGUF's layouts, on the calling thread. Each block's bytes depend on
/// its own weights alone, and with `noise`, which makes the rounding stochastic, on their place.
void encode_blocks(Layout layout, std::span<const float> weights, std::byte* out,
                   std::optional<RoundingNoise> noise = std::nullopt);

}  // namespace pintpot::cpu
