#pragma once

#include <cstddef>
#include <variant>
#include <vector>

#include "backends/cpu/attention.h"

namespace pintpot {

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
  /// The result can be written straight in the type that a product wants.
  bool narrows = false;
  /// Panels start at multiples of this.
  size_t panel_grain = 16;
};

// Every value is a matrix with a row for each token of a pass. Inputs are f32, except a product's.
namespace op {

/// The weight's row for each token.
struct Embed {
  static constexpr OpTraits kTraits{.weight = WeightUse::kRows};
};

/// x / sqrt(mean(x * x) + epsilon) * weight
struct RmsNorm {
  static constexpr OpTraits kTraits{.weight = WeightUse::kWhole, .row_wise = true, .narrows = true};
  float epsilon;
};

/// x * transpose(weight), in x's precision.
struct Linear {
  static constexpr OpTraits kTraits{.weight = WeightUse::kPanels, .row_wise = true};
};

/// log_softmax(x * transpose(weight)) at each row's target, without ever holding a row of logits.
struct TargetLogProbability {
  static constexpr OpTraits kTraits{.weight = WeightUse::kPanels, .row_wise = true, .panel_grain = 64};
  static constexpr size_t kColumnsAtOnce = 1024;
};

/// x + weight, in every row.
struct AddBias {
  static constexpr OpTraits kTraits{.weight = WeightUse::kWhole, .row_wise = true, .in_place = true};
};

/// a + scale * b
struct Add {
  static constexpr OpTraits kTraits{.row_wise = true, .in_place = true};
  float scale = 1;
};

/// gate * sigmoid(gate) * up
struct SwiGlu {
  static constexpr OpTraits kTraits{.row_wise = true, .in_place = true, .narrows = true};
};

/// scale * cos(position * frequency) for each frequency, then the sines.
struct RotaryAngles {
  static constexpr OpTraits kTraits{};
  std::vector<float> frequencies;
  float scale = 1;
};

/// Turns element i of each head of x with element i + half, by the angles.
struct Rotate {
  static constexpr OpTraits kTraits{.row_wise = true, .in_place = true};
};

/// Adds keys and values to a layer of the cache, and lets the queries attend to all that they may see there.
struct Attention {
  static constexpr OpTraits kTraits{.narrows = true};
  cpu::AttentionShape shape;
  size_t layer;
};

/// The rows of x at which the batch wants a result.
struct SelectOutputs {
  static constexpr OpTraits kTraits{};
};

/// x in another type.
struct Convert {
  static constexpr OpTraits kTraits{.row_wise = true, .narrows = true};
};

}  // namespace op

using Op = std::variant<op::Embed, op::RmsNorm, op::Linear, op::TargetLogProbability, op::AddBias, op::Add, op::SwiGlu,
                        op::RotaryAngles, op::Rotate, op::Attention, op::SelectOutputs, op::Convert>;

inline OpTraits traits_of(const Op& any) {
  return std::visit([](const auto& op) { return op.kTraits; }, any);
}

/// The floats of working space that an op needs for each row.
inline size_t workspace_width(const Op& any) {
  if (const auto* attention = std::get_if<op::Attention>(&any)) {
    return attention->shape.heads * attention->shape.state_floats();
  }
  return std::holds_alternative<op::TargetLogProbability>(any) ? op::TargetLogProbability::kColumnsAtOnce : 0;
}

}  // namespace pintpot
