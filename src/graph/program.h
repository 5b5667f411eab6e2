#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "graph/training.h"
#include "tensor/matrix.h"

// What a graph is lowered to for training: a list of instructions over buffers. Unlike a node, an instruction may have
// several results. Each buffer is written once, but for the parameters' gradients, which are added to.
namespace pintpot {

using BufferId = uint32_t;
/// An operand that is left out. Kernels get an empty matrix.
constexpr BufferId kNoBuffer = UINT32_MAX;

/// A matrix with a row for each token of a pass, or one of LoRA's factors.
struct Buffer {
  Rows rows;
  size_t width;
  DType dtype = DType::kF32;

  /// Factors are kept as [rank, width] whatever their shape in a file, so that A and B need the same kernels.
  struct Factor {
    size_t parameter;
    Part part;
    size_t rank;
  };
  std::optional<Factor> factor;

  size_t height(const RowCounts& counts) const { return factor ? factor->rank : counts.of(rows); }
  size_t stride() const { return factor ? width * sizeof(float) : padded_stride(width, dtype); }
};

// Each op lists its inputs -> its outputs. `prior` is the gradient gathered so far, if any, which the op adds to.
// "The weight" is the instruction's, and "its gradient" that of the parameter that stands in for it.
namespace training_op {

/// The node's inputs -> its result and its workspace.
struct Forward {
  Op op;
};

/// prior, x, times -> prior + factor * dropout(x) * times. See cpu::combine().
struct Combine {
  float factor = 1;
};

/// x -> some of its columns.
struct TakeColumns {
  size_t first;
};

/// prior, dy -> prior, with dy added to some of its columns.
struct AddToColumns {
  size_t first;
};

/// prior, dy -> prior, with dy added to the output rows.
struct AddToOutputRows {};

/// prior, dy -> prior + dy * the weight; and if that works in int8, room for rounding dy.
struct MatmulBackward {};

/// x, factor -> scale * x * transpose(factor)
struct Project {
  float scale;
};

/// prior, t, factor -> prior + t * factor
struct Expand {};

/// t, x -> a factor's gradient, to which transpose(t) * x is added. With no output, to the weight's gradient.
struct AddOuterProducts {};

/// factor -> scale * its column for each token
struct GatherColumns {
  float scale;
};

/// dt -> a factor's gradient, with each row of dt added to its token's column.
struct AddToTokenColumns {};

/// nothing -> for each row, 1 in the column of its token if that is among these, and else 0
struct MatchTokens {
  std::vector<int32_t> tokens;
};

/// dy -> nothing. Adds each row to the gradient's row for its token, or for its position plus an offset.
struct AddToTableRows {
  std::optional<size_t> position_offset;
};

/// dy, times -> nothing. Adds up the rows in the gradient of the weight, a vector.
struct AddColumnSums {};

/// prior, dy, x -> dx
struct NormalizeBackward : Norm {};

/// x, up -> y, dy/dx, dy/dup
struct ActivateWithSlopes {
  Activation activation;
};

/// prior, dy, y -> dx
struct SoftCapBackward {
  float cap;
};

/// attention's workspace -> log2 of each head's denominator
struct AttentionLogsumexp {
  AttentionShape shape;
};

/// dy, queries, keys, values, bias, y, log totals -> dq, and each head's part of dk and dv
struct AttentionBackward {
  AttentionShape shape;
  bool causal;
};

/// Each head's part -> the sum for each head of keys
struct SumGroups {
  AttentionShape shape;
};

/// prior, dy, logits, shares -> dx
struct RouteBackward : Routing {};

/// x, shares -> y, the workspace, and each row's gates and ups for each of its experts
struct ExpertsWithGates {
  op::Experts op;
};

/// prior, dy, shares, the gates and ups -> dx, the gradient by the shares, a workspace
struct ExpertsBackward {
  op::Experts op;
};

/// prior, dy, x, gate -> the gradient by the gate
struct GateRowsBackward {};

/// The four inputs, dy -> the gradients by the four, room
struct DeltaRuleBackward {
  DeltaShape shape;
};

/// op::TargetLogProbability and its gradient by x, in one visit to the weight: the rows of the weight are summed under
/// the softmax while it is still being gathered.
/// x, bias, what to add to the logits of `tokens` -> (log p, the log of the denominator), room for logits; and for a
/// gradient, room for the softmax, room for the targets' rows, d log p / dx, and the logits of `tokens`.
struct CrossEntropy {
  float soft_cap;
  std::vector<int32_t> tokens;
};

/// Those logits, bias, the first result of CrossEntropy, seeds -> the gradient by what was added to them
struct TokenLogitsBackward : CrossEntropy {};

/// For a head that is trained itself: makes the logits again, and adds to its gradient.
/// x, bias, the first result of CrossEntropy, seeds -> room for logits, room for their gradients
struct HeadGradient {
  float soft_cap;
  /// Whether the next parameter is the bias, which gets its gradient too.
  bool trains_bias;
};

/// logits, log p, seeds -> the logits' gradients
struct SoftmaxBackward {};

/// Each output row's log p or reward -> the seeds, which are the loss's gradients by them.
struct Judge {};

}  // namespace training_op

using TrainingOp =
    std::variant<training_op::Forward, training_op::Combine, training_op::TakeColumns, training_op::AddToColumns,
                 training_op::AddToOutputRows, training_op::MatmulBackward, training_op::Project, training_op::Expand,
                 training_op::AddOuterProducts, training_op::GatherColumns, training_op::AddToTokenColumns,
                 training_op::AddToTableRows, training_op::AddColumnSums, training_op::NormalizeBackward,
                 training_op::ActivateWithSlopes, training_op::SoftCapBackward, training_op::AttentionLogsumexp,
                 training_op::AttentionBackward, training_op::SumGroups, training_op::CrossEntropy,
                 training_op::HeadGradient, training_op::RouteBackward, training_op::ExpertsWithGates,
                 training_op::ExpertsBackward, training_op::GateRowsBackward, training_op::SoftmaxBackward,
                 training_op::DeltaRuleBackward, training_op::MatchTokens, training_op::TokenLogitsBackward,
                 training_op::Judge>;

/// A place in the model where dropout is applied.
struct DropoutSite {
  float rate = 0;
  uint32_t number = 0;
};

struct Instruction {
  TrainingOp op;
  std::vector<BufferId> inputs;
  std::vector<BufferId> outputs;
  DropoutSite dropout;
  /// The first output may overwrite the first input.
  bool in_place = false;
  /// The first output can be written in any type of operand.
  bool narrows = false;
  /// How it reads the node's weight, if at all.
  WeightUse weight_use = WeightUse::kNone;

  // From the node that it comes from.
  Rows rows = Rows::kAll;
  WeightId weight = 0;
  /// The parameter that stands in for the weight.
  std::optional<size_t> parameter;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Instruction> instructions;
  /// The index of the Judge, after which the backward pass begins.
  size_t turn = 0;
};

}  // namespace pintpot
