#pragma once

#include "backends/cpu/attention.h"
#include "backends/cpu/recurrent.h"
#include "backends/cpu/routing.h"
#include "backends/cpu/rowwise.h"

#include <array>

#include "runtime/memory/page_cache.h"
#include "runtime/memory/weight_source.h"

namespace pintpot {

/// Everything that one node works with in one pass.
struct Step {
  const Batch& batch;
  /// The side of the batch that the node works on.
  const PackedTokens& rows;
  const Workers& workers;
  WeightSource& weights;
  PageCache& pages;
  WeightId weight;
  Matrix result;
  Matrix workspace;
  /// Those that the node lacks are empty.
  std::array<Matrix, 4> inputs;
  /// Only in training, for attention.
  Dropout dropout;
};

void run_on_cpu(const Op& op, const Step& step);

/// PageCache::visit(), for the segments that the op's role looks at.
void visit_pages(const op::Attention& op, const Step& step, FunctionRef<void(std::span<const AttentionSpan>)> use);

/// Of the sequence that a row of the result belongs to.
uint32_t adapter_id_of(const Step& step, size_t row);

}  // namespace pintpot
