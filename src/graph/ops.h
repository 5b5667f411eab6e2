#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "backends/workspace.h"

namespace pintpot {

struct ExpertSet;

/// How an op reads its weight, which decides where the weight can live.
enum class WeightUse {
  kNone,
  /// A few rows, fetched on demand.
  kRows,
  /// All rows, a panel at a time, so it can stream.
  kPanels,
  /// All at once. For vectors, which are always resident.
  kWhole,
};

/// What passes and the planner need to know of an op.
struct OpTraits {
  WeightUse weight = WeightUse::kNone;
  /// A row of the result depends only on that row of the inputs.
  bool row_wise = false;
  /// The result may overwrite the first input.
  bool in_place = false;
  /// The result can be written straight in the type that a matmul wants.
  bool narrows = false;
  /// Panels start at multiples of this.
  size_t panel_grain = 16;
  /// Which input `in_place` means, if the node has it.
  size_t overwritten_input = 0;
  /// A matmul that also takes f32, and rounds it as it goes.
  bool rounds_input = false;
  /// The working space is one row, however many the result has.
  bool shares_workspace = false;
  /// The result's rows are so short that they lie end to end, unpadded.
  bool is_dense = false;
  /// The result comes from the batch and no other value, so the CPU makes it even for a GPU.
  bool is_source = false;
};

// Every value is a matrix with a row for each token or pixel of a pass. Inputs are f32, except a matmul's.
namespace op {

/// The weight's row for each token, or for each id of its input.
struct Embed {
  static constexpr OpTraits kTraits{.weight = WeightUse::kRows, .is_source = true};
  /// A token whose row gets no gradient.
  std::optional<int32_t> padding_token;
};

/// The weight's row for each token's position, plus an offset.
struct EmbedPositions {
  static constexpr OpTraits kTraits{.weight = WeightUse::kRows, .is_source = true};
  size_t offset;
};

/// One row: the weight, which is a vector, for an op that has no room for a weight of its own.
struct Vector {
  static constexpr OpTraits kTraits{.weight = WeightUse::kWhole};
};

/// Some of x's columns, as many as the node is wide. It is a view: they stay where they are.
struct Columns {
  static constexpr OpTraits kTraits{.row_wise = true};
  size_t first;
};

/// Runs of x's columns, copied side by side.
struct PickColumns {
  static constexpr OpTraits kTraits{.row_wise = true};
  struct Run {
    size_t first;
    size_t count;
  };
  std::vector<Run> runs;
  /// Puts them back instead, among zeros.
  bool backwards = false;
};

/// x / sqrt(mean(x * x) + epsilon) * (offset + weight), after taking the mean from x if it `centers`.
struct Normalize : Norm {
  static constexpr OpTraits kTraits{.weight = WeightUse::kWhole, .row_wise = true, .narrows = true};
};

/// The same with no weight, so that the offset is the whole gain.
struct NormalizeToUnit : Norm {
  static constexpr OpTraits kTraits{.row_wise = true, .in_place = true, .narrows = true};
};

/// x * transpose(weight), in x's precision.
struct Linear {
  static constexpr OpTraits kTraits{.weight = WeightUse::kPanels, .row_wise = true};
  /// Set by assign_types: the room that x needs if it must be reordered or rounded first, and whether to int8.
  size_t staging_width = 0;
  bool int8 = false;
};

/// log_softmax(x * transpose(weight)) at each row's target, without ever holding a row of logits.
/// A second input, if there is one, is a Vector that is added to the logits.
struct TargetLogProbability {
  static constexpr OpTraits kTraits{.weight = WeightUse::kPanels, .row_wise = true, .panel_grain = 64};
  static constexpr size_t kColumnsAtOnce = 1024;
  /// If not 0, the logits then go through a SoftCap.
  float soft_cap = 0;
};

/// log_softmax(x) at each row's target, for logits that are more than one matmul.
struct PickLogProbability {
  static constexpr OpTraits kTraits{.row_wise = true};
};

/// x + weight, in every row.
struct AddBias {
  static constexpr OpTraits kTraits{.weight = WeightUse::kWhole, .row_wise = true, .in_place = true};
};

/// x * weight in every row. The weight has a value for each column, or one for all.
struct Gain {
  static constexpr OpTraits kTraits{.weight = WeightUse::kWhole, .row_wise = true, .in_place = true};
};

/// a + scale * b
struct Add {
  static constexpr OpTraits kTraits{.row_wise = true, .in_place = true};
  float scale = 1;
};

struct Scale {
  static constexpr OpTraits kTraits{.row_wise = true, .in_place = true};
  float factor;
};

/// cap * tanh(x / cap)
struct SoftCap {
  static constexpr OpTraits kTraits{.row_wise = true, .in_place = true};
  float cap;
};

/// activation(x), times the second input if there is one.
struct Activate {
  static constexpr OpTraits kTraits{.row_wise = true, .in_place = true, .narrows = true};
  Activation activation;
};

/// scale * cos(position * frequency) for each frequency, then the sines.
struct Sinusoids {
  static constexpr OpTraits kTraits{.is_source = true};
  std::vector<float> frequencies;
  float scale = 1;
  size_t first_position = 0;
  bool sines_first = false;
  /// A token that gets zeros instead.
  std::optional<int32_t> blank_token;
  /// LongRoPE's, which fit_to_context puts in place of the others for a context longer than `short_context`.
  std::vector<float> long_frequencies;
  size_t short_context = SIZE_MAX;
  /// The scale is multiplied by 1 + rate * log(1 + the whole spans before the position).
  struct Growth {
    float rate = 0;
    size_t span = 1;
  };
  Growth growth;
};

/// Turns pairs of elements of each head of x by the angles, which may cover only the head's start.
struct Rope : RopeLayout {
  static constexpr OpTraits kTraits{.row_wise = true, .in_place = true};
};

/// One row: for each head, the weight [buckets, heads] at the bucket of each distance that attention looks up.
struct RelativeBias {
  static constexpr OpTraits kTraits{.weight = WeightUse::kWhole};
  std::vector<size_t> buckets;
};

/// Works on one layer of the cache: writes keys and values there, lets queries attend to what is there, or both.
/// Inputs: the queries if it attends, keys and values if it writes, and last a RelativeBias or a Vector of sinks.
struct Attention {
  static constexpr OpTraits kTraits{.narrows = true};
  /// kReadOwn sees all of its own sequence, which kWriteSource has stored in the same pass.
  enum class Role { kCausal, kWriteSource, kReadSource, kReadOwn };
  AttentionShape shape;
  size_t layer;
  Role role;
};

/// From a router's logits, each expert's share of the row, which is 0 for those that are not chosen.
struct Route : Routing {
  static constexpr OpTraits kTraits{.row_wise = true};
};

/// The sum of the experts' results for x, each times its share in the second input. Only those with a share are read.
struct Experts {
  static constexpr OpTraits kTraits{.row_wise = true};
  std::shared_ptr<const ExpertSet> set;
  size_t working_width;
  /// Set by assign_types: the type of its matmuls' inputs, and the room for staging them, as for Linear.
  DType dtype = DType::kF32;
  size_t staging_width = 0;
};

/// x * sigmoid(the second input, which has one column)
struct GateRows {
  static constexpr OpTraits kTraits{.row_wise = true, .in_place = true};
};

/// Each column's latest few rows under its row of the weight. It works on one layer of the recurrent state.
struct Convolve {
  static constexpr OpTraits kTraits{.weight = WeightUse::kWhole};
  ConvolutionShape shape;
  size_t layer;
  /// The transpose, for whole sequences.
  bool backwards = false;
};

/// -exp(weight) * softplus(x), or its derivative.
struct LogDecay {
  static constexpr OpTraits kTraits{.weight = WeightUse::kWhole, .row_wise = true, .in_place = true};
  bool gives_slope = false;
};

/// The gated delta rule, on one layer of the recurrent state. Its inputs are those of DeltaInputs.
struct DeltaRule {
  static constexpr OpTraits kTraits{};
  DeltaShape shape;
  size_t layer;
};

/// The value of each pixel's red, green and blue.
struct Pixels {
  static constexpr OpTraits kTraits{.narrows = true, .is_dense = true, .is_source = true};
};

/// One row: a scale for each channel, then a shift. The inputs are a bias, and for a batch norm its gain, mean and
/// variance.
struct ScalesAndShifts {
  static constexpr OpTraits kTraits{};
  float epsilon = 0;
};

/// The convolution of a feature map, finished as cpu::Finish says. Inputs: x, ScalesAndShifts, and perhaps a residual.
struct ConvolveGrid {
  static constexpr OpTraits kTraits{.weight = WeightUse::kPanels,
                                    .in_place = true,
                                    .narrows = true,
                                    .overwritten_input = 2,
                                    .rounds_input = true,
                                    .shares_workspace = true};
  Window window;
  /// From the image to x.
  size_t halvings;
  bool rectifies;
  size_t packed_floats;
  /// Set by assign_types: the type of its matmuls' inputs.
  DType dtype = DType::kF32;
};

struct MaxPool {
  static constexpr OpTraits kTraits{.narrows = true};
  Window window;
  size_t halvings;
};

/// For each pixel of a feature map, sines and cosines in turn of how far down it is, then of how far across.
struct GridSinusoids {
  static constexpr OpTraits kTraits{.is_source = true};
  size_t halvings;
  float temperature;
};

/// An input of the graph, copied to where the other ops can read it.
struct Load {
  static constexpr OpTraits kTraits{.is_source = true};
};

/// The rows of the second input whose sequences are of this variant, and the other rows of the first.
struct SelectAdapter {
  static constexpr OpTraits kTraits{.row_wise = true, .in_place = true};
  uint32_t adapter_id;
};

/// The rows of x at which the batch wants a result.
struct SelectOutputs {
  static constexpr OpTraits kTraits{};
};

/// x in another type.
struct Convert {
  static constexpr OpTraits kTraits{.row_wise = true, .narrows = true};
};

// The ops of training list their inputs -> their outputs. `prior` is the gradient gathered so far, if any.

/// prior, x, times -> prior + factor * dropout(x) * times. See cpu::combine().
struct Combine {
  static constexpr OpTraits kTraits{.in_place = true, .narrows = true};
  float factor = 1;
};

/// x -> some of its columns.
struct TakeColumns {
  static constexpr OpTraits kTraits{};
  size_t first;
};

/// prior, dy -> prior, with dy added to some of its columns.
struct AddToColumns {
  static constexpr OpTraits kTraits{.in_place = true};
  size_t first;
};

/// prior, dy -> prior, with dy added to the output rows.
struct AddToOutputRows {
  static constexpr OpTraits kTraits{.in_place = true};
};

/// prior, dy -> prior + dy * the weight; and if that works in int8, room for rounding dy.
struct MatmulBackward {
  static constexpr OpTraits kTraits{.weight = WeightUse::kPanels, .in_place = true};
};

/// x, factor -> scale * x * transpose(factor)
struct LoraDown {
  static constexpr OpTraits kTraits{};
  float scale;
};

/// prior, t, factor -> prior + t * factor. A fourth input takes the place of t in the factor's gradient.
struct LoraUp {
  static constexpr OpTraits kTraits{.in_place = true};
  /// The scale of the op that made t. The backward pass applies it here, before it rounds the gradient by t.
  float down_scale = 1;
};

/// t, x -> a factor's gradient, to which transpose(t) * x is added. With no output, to the weight's gradient.
struct AddOuterProducts {
  static constexpr OpTraits kTraits{};
};

/// factor -> scale * its column for each token
struct GatherColumns {
  static constexpr OpTraits kTraits{};
  float scale;
  /// A token whose column gets no gradient.
  std::optional<int32_t> padding_token;
};

/// dt -> a factor's gradient, with each row of dt added to its token's column.
struct AddToTokenColumns {
  static constexpr OpTraits kTraits{};
  std::optional<int32_t> padding_token;
};

/// nothing -> for each row, 1 in the column of its token if that is among these, and else 0
struct MatchTokens {
  static constexpr OpTraits kTraits{};
  std::vector<int32_t> tokens;
};

/// dy -> nothing. Adds each row to the gradient's row for its token, or for its position plus an offset.
struct AddToTableRows {
  static constexpr OpTraits kTraits{};
  std::optional<size_t> position_offset;
  std::optional<int32_t> padding_token;
};

/// dy, times -> nothing. Adds up the rows in the gradient of the weight, a vector.
struct AddColumnSums {
  static constexpr OpTraits kTraits{};
};

/// prior, dy, x -> dx
struct NormalizeBackward : Norm {
  static constexpr OpTraits kTraits{.weight = WeightUse::kWhole, .in_place = true};
};
struct NormalizeToUnitBackward : Norm {
  static constexpr OpTraits kTraits{.in_place = true};
};

/// x, up -> y, dy/dx, dy/dup
struct ActivateWithSlopes {
  static constexpr OpTraits kTraits{};
  Activation activation;
};

/// prior, dy, y -> dx
struct SoftCapBackward {
  static constexpr OpTraits kTraits{.in_place = true};
  float cap;
};

/// attention's workspace -> log2 of each head's denominator
struct AttentionLogsumexp {
  static constexpr OpTraits kTraits{};
  AttentionShape shape;
};

/// dy, queries, keys, values, bias, y, log totals -> dq, and each head's part of dk and dv
struct AttentionBackward {
  static constexpr OpTraits kTraits{};
  AttentionShape shape;
  bool causal;
};

/// Each head's part -> the sum for each head of keys
struct SumGroups {
  static constexpr OpTraits kTraits{};
  AttentionShape shape;
};

/// prior, dy, logits, shares -> dx
struct RouteBackward : Routing {
  static constexpr OpTraits kTraits{.in_place = true};
};

/// x, shares -> y, the workspace, and each row's gates and ups for each of its experts
struct ExpertsWithGates {
  static constexpr OpTraits kTraits{};
  Experts op;
};

/// prior, dy, shares, the gates and ups -> dx, the gradient by the shares, a workspace
struct ExpertsBackward {
  static constexpr OpTraits kTraits{.in_place = true};
  Experts op;
};

/// prior, dy, x, gate -> the gradient by the gate
struct GateRowsBackward {
  static constexpr OpTraits kTraits{.in_place = true};
};

/// The four inputs, dy -> the gradients by the four, room
struct DeltaRuleBackward {
  static constexpr OpTraits kTraits{};
  DeltaShape shape;
};

/// TargetLogProbability and its gradient by x, in one visit to the weight: the rows of the weight are summed under
/// the softmax while it is still being gathered.
/// x, bias, what to add to the logits of `tokens` -> (log p, the log of the denominator), room for logits; and for a
/// gradient, room for the softmax, room for the targets' rows, d log p / dx, and the logits of `tokens`.
struct CrossEntropy {
  static constexpr OpTraits kTraits = TargetLogProbability::kTraits;
  float soft_cap;
  std::vector<int32_t> tokens;
};

/// Those logits, bias, the first result of CrossEntropy, seeds -> the gradient by what was added to them
struct TokenLogitsBackward : CrossEntropy {
  static constexpr OpTraits kTraits{};
};

/// For a head that is trained itself: makes the logits again, and adds to its gradient.
/// x, bias, the first result of CrossEntropy, seeds -> room for logits, room for their gradients
struct HeadGradient {
  static constexpr OpTraits kTraits{};
  float soft_cap;
  /// Whether the next parameter is the bias, which gets its gradient too.
  bool trains_bias;
};

/// logits, log p, seeds -> the logits' gradients
struct SoftmaxBackward {
  static constexpr OpTraits kTraits{.narrows = true};
};

}  // namespace op

using AnyOp =
    std::variant<op::Embed, op::EmbedPositions, op::Vector, op::Columns, op::Normalize, op::NormalizeToUnit, op::Linear,
                 op::TargetLogProbability, op::PickLogProbability, op::AddBias, op::Gain, op::Add, op::Scale,
                 op::SoftCap, op::Activate, op::Sinusoids, op::RelativeBias, op::Rope, op::Attention, op::Route,
                 op::Experts, op::GateRows, op::PickColumns, op::Convolve, op::LogDecay, op::DeltaRule,
                 op::SelectOutputs, op::Convert, op::Pixels, op::ScalesAndShifts, op::ConvolveGrid, op::MaxPool,
                 op::GridSinusoids, op::Load, op::SelectAdapter, op::Combine, op::TakeColumns, op::AddToColumns,
                 op::AddToOutputRows, op::MatmulBackward, op::LoraDown, op::LoraUp, op::AddOuterProducts,
                 op::GatherColumns, op::AddToTokenColumns, op::MatchTokens, op::AddToTableRows, op::AddColumnSums,
                 op::NormalizeBackward, op::NormalizeToUnitBackward, op::ActivateWithSlopes, op::SoftCapBackward,
                 op::AttentionLogsumexp, op::AttentionBackward, op::SumGroups, op::RouteBackward, op::ExpertsWithGates,
                 op::ExpertsBackward, op::GateRowsBackward, op::DeltaRuleBackward, op::CrossEntropy,
                 op::TokenLogitsBackward, op::HeadGradient, op::SoftmaxBackward>;

/// Any op, forward or backward.
struct Op : AnyOp {
  using AnyOp::AnyOp;

  /// Null if it is another op.
  template <class T>
  const T* as() const {
    return std::get_if<T>(this);
  }
  template <class T>
  T* as() {
    return std::get_if<T>(this);
  }
  template <class T>
  bool is() const {
    return as<T>() != nullptr;
  }

  OpTraits traits() const {
    return std::visit([](const auto& op) { return op.kTraits; }, *this);
  }
  /// The floats of working space that an op needs for each row.
  size_t workspace_width() const {
    const Op& any = *this;
    if (const auto* attention = any.as<op::Attention>()) {
      return attention->role == op::Attention::Role::kWriteSource
                 ? 0
                 : attention->shape.heads * attention->shape.state_floats();
    }
    if (const auto* experts = any.as<op::Experts>()) return experts->working_width + experts->staging_width;
    if (const auto* convolution = any.as<op::ConvolveGrid>()) return convolution->packed_floats;
    if (const auto* linear = any.as<op::Linear>()) return linear->staging_width;
    return any.is<op::TargetLogProbability>() ? op::TargetLogProbability::kColumnsAtOnce : 0;
  }
};

}  // namespace pintpot
