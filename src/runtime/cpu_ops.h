#pragma once

#include "backends/cpu/attention.h"
#include "backends/cpu/recurrent.h"
#include "backends/cpu/routing.h"
#include "backends/cpu/rowwise.h"

#include <array>

#include "runtime/memory/page_cache.h"
#include "runtime/memory/weight_source.h"

namespace pintpot {

class ParameterStore;

/// Everything that one node works with in one pass.
struct Step {
  const Batch& batch;
  Rows rows;
  const Workers& workers;
  /// The checkpoint and the weight's index there, or the parameters and that of the one that stands in for it.
  WeightSource& weights;
  WeightId weight;
  PageCache& pages;
  /// Those that the node lacks are empty. A forward op's workspace is its second output.
  std::array<Matrix, 7> in = {};
  std::array<Matrix, 6> out = {};

  // Only in training.
  ParameterStore* parameters = nullptr;
  Dropout dropout = {};
  /// Each example's first row, and then the number of rows.
  std::span<const size_t> example_starts = {};

  const PackedTokens& tokens() const { return rows == Rows::kSource ? batch.sources : batch.sequences; }
};

void run_on_cpu(const Op& op, const Step& step);

/// PageCache::visit(), for the segments that the op's role looks at.
void visit_pages(const op::Attention& op, const Step& step, FunctionRef<void(std::span<const AttentionSpan>)> use);

/// Of the sequence that a row of the result belongs to.
uint32_t adapter_id_of(const Step& step, size_t row);

void with_attention_gradient(const op::AttentionBackward& op, const Step& step,
                             FunctionRef<void(const AttentionGradient&)> use);

/// Calls `use(index, column)` for each of `tokens` that is among the `count` rows of the head from `first` on.
void over_tokens_among(std::span<const int32_t> tokens, size_t first, size_t count,
                       FunctionRef<void(size_t index, size_t column)> use);

}  // namespace pintpot
