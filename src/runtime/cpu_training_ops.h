#pragma once

#include "graph/program.h"
#include "runtime/cpu_ops.h"
#include "runtime/memory/parameter_store.h"
#include "runtime/training_batch.h"

namespace pintpot {

/// Everything that one instruction works with in one pass.
struct TrainingStep {
  const Instruction& instruction;
  const TrainingBatch& batch;
  const Workers& workers;
  /// The checkpoint and the weight's index there, or the parameters and that of the one that stands in for it.
  WeightSource& weights;
  WeightId weight;
  ParameterStore& parameters;
  PageCache& pages;
  std::optional<int32_t> padding_token;
  FunctionRef<void(const Matrix& results, const Matrix& seeds)> judge;
  /// Those that the instruction lacks are empty.
  std::array<Matrix, 7> in;
  std::array<Matrix, 6> out;

  const TrainingBatch::Side& side() const { return batch.side(instruction.rows); }
  const PackedTokens& tokens() const {
    return instruction.rows == Rows::kSource ? batch.batch().sources : batch.batch().sequences;
  }
  Dropout dropout(size_t first_row = 0) const {
    const auto [rate, site] = instruction.dropout;
    return rate > 0 ? Dropout{rate, site, std::span(side().keys).subspan(first_row)} : Dropout{};
  }
  /// As an op of the graph takes it.
  Step forward() const {
    return {batch.batch(), tokens(), workers, weights, pages, weight, out[0], out[1], {in[0], in[1], in[2], in[3]},
            dropout()};
  }
  void with_attention_gradient(const training_op::AttentionBackward& op,
                               FunctionRef<void(const AttentionGradient&)> use) const {
    const auto pairs = batch.attention_pairs(instruction.rows, op.causal ? instruction.rows : Rows::kSource);
    const auto& [dy, queries, keys, values, bias, y, totals] = in;
    use({op.shape, op.causal, pairs, dropout(), queries, keys, values, dy, bias, y, totals, out[0], out[1], out[2]});
  }
};

/// Calls `use(index, column)` for each of `tokens` that is among the `count` rows of the head from `first` on.
void over_tokens_among(std::span<const int32_t> tokens, size_t first, size_t count,
                       FunctionRef<void(size_t index, size_t column)> use);

void run_on_cpu(const TrainingStep& step);

}  // namespace pintpot
