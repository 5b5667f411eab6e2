#pragma once

#include "ops/op.h"

namespace pintpot {

using ValueId = uint32_t;

/// An operand that is left out. Kernels get an empty matrix for it.
constexpr ValueId kNoValue = UINT32_MAX;

/// What is kept for each parameter.
enum class Part { kValues, kGradients, kFirstMoments, kSecondMoments };
constexpr size_t kPartCount = 4;

/// Every value is a matrix. One node writes it, unless it is an input or a part of a parameter.
struct ValueInfo {
  /// A part of a parameter, which outlives the pass. It has `height` rows in every pass.
  struct ParameterPart {
    size_t index;
    Part part;
    size_t height;
  };

  Rows rows;
  size_t width;
  DType dtype = DType::kF32;
  std::optional<ParameterPart> parameter;
  /// It can exceed the range of f16, so matmuls take it in f32 instead.
  bool exceeds_f16 = false;
  /// See recompute().
  bool is_recomputed = false;
  /// The dropout that the family declares: on this value, or on the probabilities if it is an attention's result.
  float dropout_rate = 0;

  size_t height(const RowCounts& counts) const { return parameter ? parameter->height : counts.of(rows); }
};

/// A place in the model where dropout is applied. Its number is part of the hash that chooses what to drop.
struct DropoutSite {
  float rate = 0;
  uint32_t number = 0;
};

struct Node {
  Op op;
  std::vector<ValueId> inputs;
  /// An op that needs a workspace has it as its second output.
  std::vector<ValueId> outputs;
  DropoutSite dropout;
  Rows rows = Rows::kAll;
  std::optional<WeightId> weight;
  /// The checkpoint's name for the module, such as "lm_head", which differs from the weight's where that is tied.
  std::string module;
  /// The index of the parameter that is trained in place of the weight.
  std::optional<size_t> parameter;
  bool is_backward = false;

  ValueId result() const { return outputs.front(); }
  bool is_matmul() const { return op.traits().weight == WeightUse::kPanels; }
  bool reads_checkpoint() const { return weight && !parameter; }
};

}  // namespace pintpot
