#pragma once

#include "checkpoint/config.h"
#include "graph/ops.h"

namespace pintpot {

struct Rope {
  op::Sinusoids angles;
  /// The positions that its scaling reaches.
  size_t reach;
};

/// Rotary positions as transformers 4 or 5 spells them, for a model of `context` positions.
Rope read_rope(const Config& config, size_t head_dim, size_t context);

}  // namespace pintpot
