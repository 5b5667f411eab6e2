#pragma once

#include <variant>

#include "backends/shapes.h"
#include "tensor/panel.h"
#include "util/function_ref.h"

namespace pintpot {

using PanelsUser = FunctionRef<void(std::span<const Panel> panels)>;

// The arguments of every kernel that an op can launch. Matrices, panels and pages are in the backend's memory, and
// spans in the host's. Matrices are f32 unless said: "any" is any plain float, and "either" is f32 or the matmuls'
// type. An empty matrix is an operand that is left out. `prior` is the gradient so far, which may be empty or the
// result.
namespace kernel {

/// y = x, between any types, or zeros if x is empty.
struct Copy {
  Matrix x, y;
};

/// y = a + scale * b. b is of any type, and a stride of 0 repeats its row.
struct Add {
  Matrix a, b;
  float scale;
  Matrix y;
};

/// y = prior + factor * dropout(x) * times, all of either type. `times` is empty, or has x's shape or one column.
struct Combine {
  Matrix prior, x, times;
  float factor = 1;
  Dropout dropout;
  Matrix y;
};

/// y = x * gains, where `gains` is one row of any type, with a value for each column or one for all.
struct ScaleColumns {
  Matrix x, gains, y;
};

/// y[r] = x[rows[r]], in any type.
struct GatherRows {
  Matrix x;
  std::span<const uint32_t> rows;
  Matrix y;
};

/// y[rows[r]] += x[r] * times[rows[r]], where no row comes twice. `times` is empty or has one column.
struct AddToRows {
  Matrix x;
  std::span<const uint32_t> rows;
  Matrix times, y;
};

/// Adds each run of x * times, of either type, that is as wide as `sums` to that one row, in the order of the rows.
struct AddColumnSums {
  Matrix x, times, sums;
};

/// y[r] = the dot product of a[r] and b[r]. b is of any type.
struct Dots {
  Matrix a, b, y;
};

/// y = x * transpose(W), where W is the rows of `panels`, which share their columns. If those are not the first of
/// their matrix, it adds to y. x comes from Backend::stage_inputs(), and its first `decoding_rows` are being decoded.
struct Matmul {
  Matrix x;
  std::span<const Panel> panels;
  Matrix y;
  size_t decoding_rows = 0;
  /// For a W of few plain columns: adds to y. The CPU then sums in the order in which MatmulBackward does.
  bool adds = false;
};

/// dx = prior + dy * W, for the part of W that `panels` are. A panel that starts at row 0 starts its columns' sums, and
/// the others go on from dx. With a `staging` workspace, it works in int8.
struct MatmulBackward {
  Matrix dy;
  std::span<const Panel> panels;
  Matrix prior, dx, staging;
};

/// sums += transpose(left) * right, of either type. Each example is summed as if it were alone in the pass.
struct AddOuterProducts {
  Matrix left, right;
  std::span<const size_t> example_starts;
  Matrix sums;
};

/// y[r, c] = factor[c, tokens[r]]
struct GatherColumns {
  Matrix factor;
  std::span<const int32_t> tokens;
  Matrix y;
};

/// sums[c, tokens[r]] += x[r, c], in the order of the rows, for all tokens but `skipped`.
struct AddToTokenColumns {
  Matrix x;
  std::span<const int32_t> tokens;
  int32_t skipped;
  Matrix sums;
};

/// y[r, c] = 1 if tokens[r] is wanted[c], and else 0.
struct MatchTokens {
  std::span<const int32_t> tokens, wanted;
  Matrix y;
};

/// The gain is one run wide, or empty, which counts as 0. It and y are of any type.
struct Normalize {
  Norm norm;
  Matrix x, gain, y;
};

struct NormalizeBackward {
  Norm norm;
  Matrix prior, dy, x, gain, dx;
};

/// y = activation(x) * up, and where they are wanted its derivatives by x and by `up`, all three of either type.
struct Activate {
  Activation activation;
  Matrix x, up, y, by_x, by_up;
};

/// y = cap * tanh(x / cap)
struct SoftCap {
  float cap;
  Matrix x, y;
};

struct SoftCapBackward {
  float cap;
  Matrix prior, dy, y, dx;
};

/// A row of `angles` holds cosines, then sines. A head's elements beyond that width stay as they are.
struct Rope {
  RopeLayout layout;
  Matrix x, angles, y;
};

/// Writes the keys and values of the rows that fall in each span's pages, clearing a page at its first position.
struct StoreKeysAndValues {
  AttentionShape shape;
  Matrix keys, values;
  std::span<const AttentionSpan> spans;
};

/// FlashAttention over pages: y = dropout(softmax(scale * (q k + bias))) v, in either type. `bias` is empty, or one row
/// of all heads' relative biases or sinks. A sequence's pages may come over several launches, in order and at most one
/// span in each. `state` [rows, heads * state_floats()] carries the sums, and a row of y is written after its last key.
struct Attend {
  AttentionShape shape;
  Matrix queries, bias;
  std::span<const AttentionSpan> spans;
  Matrix state, y;
  Dropout dropout;
};

/// y [rows, heads] = log2 of each softmax's denominator, from the state that Attend leaves.
struct AttentionLogsumexp {
  AttentionShape shape;
  Matrix state, y;
};

/// It recomputes the probabilities, in tiles at fixed positions.
struct AttentionBackward {
  AttentionShape shape;
  bool causal;
  std::span<const AttentionPair> pairs;
  Dropout dropout;
  /// In shape.dtype.
  Matrix queries, keys, values, dy;
  Matrix bias, y, logsumexp;
  /// All as wide as the queries: each query head has its own part of dk and dv, for SumGroups to add up.
  Matrix dq, dk, dv;
};

/// y [rows, kv_heads * head_dim] = the sum of x's heads in each group.
struct SumGroups {
  AttentionShape shape;
  Matrix x, y;
};

/// y[0, head * buckets.size() + i] = table[buckets[i], head], for a table of any type.
struct RelativeBias {
  Matrix table;
  std::span<const size_t> buckets;
  Matrix y;
};

/// Some columns of the logits, which are soft_cap(values + bias). Kernels may overwrite `values` with the logits.
struct Logits {
  Matrix values;
  size_t first_column;
  /// Empty, or one row for the whole vocabulary.
  Matrix bias;
  /// 0 for none.
  float cap;
  std::span<const int32_t> targets;
};

/// Takes some logits, and the rows of the head that gave them.
using LogitsUser = FunctionRef<void(const Logits& logits, const Panel& head)>;

/// Each row's log-softmax at its target, by an online softmax over the runs of logits that `visit` shows in order. y
/// gets log p and, if it has a second column, the logsumexp. Unless `dx` is empty it gets d log p / dx in the same
/// visit, with `weights`, of either type and as wide as a run, and `target_rows`, as wide as dx, for workspace.
struct LogSoftmax {
  /// Runs start at multiples of this, so that the sums are the same wherever they are cut.
  static constexpr size_t kBlock = 64;

  FunctionRef<void(LogitsUser)> visit;
  float cap;
  Matrix y, weights, target_rows, dx;
};

/// dx = dy * (1 at the target - the softmax) * the cap's slope, in either type. `y` is LogSoftmax's. If that has one
/// column, the logits must be whole rows.
struct SoftmaxBackward {
  Logits logits;
  Matrix y, dy, dx;
};

/// y = softmax(logits) at each row's largest logits, the first of equal ones, and 0 elsewhere.
struct Route {
  Routing routing;
  Matrix logits, y;
};

/// dy is 0 wherever y is.
struct RouteBackward {
  Routing routing;
  Matrix prior, dy, logits, y, dx;
};

/// y = x * sigmoid(gate), where the gate has one column.
struct GateRows {
  Matrix x, gate, y;
};

/// dx is the gradient by the gate.
struct GateRowsBackward {
  Matrix prior, dy, x, gate, dx;
};

/// From pairs (g, u), y = the halves alpha * min(g, limit) and (clamp(u, -limit, limit) + 1) / alpha. If there is a
/// gradient `by_halves`, y is the gradient by the pairs instead.
struct SplitClamped {
  ClampedGate gate;
  Matrix pairs, by_halves, y;
};

/// Copies row r of `x` to the slots[r]-th run of that many columns in saved[rows[r]], or back unless it `saves`.
struct MoveSaved {
  Matrix x, saved;
  std::span<const uint32_t> rows, slots;
  bool saves;
};

/// y[t] = the sum of weights[channel, i] * x[t + 1 + i - taps] over the taps i, for one sequence. The weights are of
/// any type. `backwards` takes the rows from last to first, which is the transpose, and allows no state.
struct CausalConv1d {
  Matrix weights, x, y;
  Carry carry;
  bool backwards;
};

/// y = -exp(log_rates) * softplus(x), or its derivative. `log_rates` is one row of any type.
struct LogDecay {
  Matrix log_rates, x, y;
  bool gives_slope;
};

/// The gated delta rule, for one sequence. Each head has a matrix S [key_dim, value_dim], and for each row in turn:
///   S = exp(log decay) * S;  S += strength * k (v - k S);  y = q S / sqrt(key_dim)
struct DeltaRule {
  DeltaShape shape;
  DeltaInputs inputs;
  Matrix y;
  Carry carry;
};

/// For one whole sequence, whose states it recomputes. The workspace is twice as wide as dy.
struct DeltaRuleBackward {
  DeltaShape shape;
  DeltaInputs inputs;
  Matrix dy;
  DeltaInputs gradients;
  Matrix workspace;
};

/// y is one row: each channel's scale, then its shift. With no gain, mean and variance, those are 1 and the bias.
struct ScalesAndShifts {
  float epsilon;
  Matrix bias, gain, mean, variance, y;
};

/// y = convolution(x) * scale + shift + residual, and then ReLU if it `rectifies`. Taps beyond the grid read zeros.
/// x and y are of either type, and both operands are rounded to `dtype`. The residual may be empty or y.
struct Conv2d {
  Window window;
  Grid grid;
  DType dtype;
  bool rectifies;
  /// Shows the weight, which has a row [channels, taps] for each filter. The workspace holds packed_filter_floats().
  FunctionRef<void(PanelsUser)> visit;
  Matrix x, scales_and_shifts, residual, y, workspace;

  size_t depth() const { return window.taps() * x.columns; }
};

/// Each channel's largest value under the window. y is of either type.
struct MaxPool {
  Window window;
  Grid grid;
  Matrix x, y;
};

using Any = std::variant<Copy, Add, Combine, ScaleColumns, GatherRows, AddToRows, AddColumnSums, Dots, Matmul,
                         MatmulBackward, AddOuterProducts, GatherColumns, AddToTokenColumns, MatchTokens, Normalize,
                         NormalizeBackward, Activate, SoftCap, SoftCapBackward, Rope, StoreKeysAndValues, Attend,
                         AttentionLogsumexp, AttentionBackward, SumGroups, RelativeBias, LogSoftmax, SoftmaxBackward,
                         Route, RouteBackward, GateRows, GateRowsBackward, SplitClamped, MoveSaved, CausalConv1d,
                         LogDecay, DeltaRule, DeltaRuleBackward, ScalesAndShifts, Conv2d, MaxPool>;

}  // namespace kernel
}  // namespace pintpot
