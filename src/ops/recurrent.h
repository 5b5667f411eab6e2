#pragma once

#include "ops/arithmetic.h"

// The ops of a Gated DeltaNet layer.
namespace pintpot::op {

inline OpTraits::StateLayer state_layer(size_t index, const auto& shape) {
  return {index, shape.state_bytes(0), shape.state_bytes(1) - shape.state_bytes(0)};
}

/// A depthwise causal convolution along each sequence. The weight has a row of taps for each column.
struct CausalConv1d {
  ConvolutionShape shape;
  size_t layer;
  /// The transpose, for whole sequences.
  bool backwards = false;

  OpTraits traits() const {
    return {.name = "CausalConv1d",
            .kernels = kernel_set<kernel::CausalConv1d>(),
            .weight = WeightUse::kWhole,
            .state_layer = state_layer(layer, shape)};
  }
  bool fits(const Widths& w) const { return w.are_equal(1) && w.out == shape.channels && shape.taps <= kMaxTaps; }
  void run(const Step& s) const {
    s.with_weight([&](const Matrix& weights) {
      s.cache.visit_states(layer, s.tokens().segments, [&](size_t first, size_t rows, const Carry& carry) {
        s.launch(kernel::CausalConv1d{weights, s.in[0].slice_rows(first, rows), s.out[0].slice_rows(first, rows), carry,
                                      backwards});
      });
    });
  }
  void differentiate(Tape& t) const { t.use_transpose(CausalConv1d{shape, layer, !backwards}); }
};

/// -exp(weight) * softplus(x), or its derivative.
struct LogDecay {
  bool gives_slope = false;

  OpTraits traits() const {
    return {.name = "LogDecay",
            .kernels = kernel_set<kernel::LogDecay>(),
            .weight = WeightUse::kWhole,
            .row_wise = true,
            .in_place = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(1) && w.weight_columns == w.out; }
  void run(const Step& s) const {
    s.with_weight(
        [&](const Matrix& log_rates) { s.launch(kernel::LogDecay{log_rates, s.in[0], s.out[0], gives_slope}); });
  }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId dy) {
      const ValueId slopes = t.apply(LogDecay{.gives_slope = true}, {t.input(0)}, t.shape_of(dy));
      t.add_to_gradient(t.input(0), {Combine{}, {dy, slopes}});
    });
  }
};

/// The four inputs, dy -> the gradients by the four, a workspace
struct DeltaRuleBackward {
  DeltaShape shape;

  OpTraits traits() const { return {"DeltaRuleBackward", kernel_set<kernel::DeltaRuleBackward>()}; }
  void run(const Step& s) const {
    const DeltaInputs inputs{s.in[0], s.in[1], s.in[2], s.in[3]};
    const DeltaInputs gradients{s.out[0], s.out[1], s.out[2], s.out[3]};
    for (const Segment& segment : s.tokens().segments) {
      const auto own = [&](const auto& all) { return all.slice_rows(segment.first_row, segment.rows); };
      s.launch(kernel::DeltaRuleBackward{shape, own(inputs), own(s.in[4]), own(gradients), own(s.out[4])});
    }
  }
};

/// The gated delta rule, on one layer of the recurrent state. Its inputs are those of DeltaInputs.
struct DeltaRule {
  DeltaShape shape;
  size_t layer;

  OpTraits traits() const {
    return {.name = "DeltaRule",
            .kernels = kernel_set<kernel::DeltaRule>(),
            .state_layer = state_layer(layer, shape),
            .flops = 8.0 * shape.value_width() * shape.key_dim};
  }
  bool fits(const Widths& w) const {
    return w.in[0] == 2 * shape.key_width() && w.in[1] == shape.value_width() && w.in[2] == shape.heads &&
           w.in[3] == shape.heads && w.out == w.in[1];
  }
  void run(const Step& s) const {
    const DeltaInputs inputs{s.in[0], s.in[1], s.in[2], s.in[3]};
    s.cache.visit_states(layer, s.tokens().segments, [&](size_t first, size_t rows, const Carry& carry) {
      s.launch(kernel::DeltaRule{shape, inputs.slice_rows(first, rows), s.out[0].slice_rows(first, rows), carry});
    });
  }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId dy) {
      Node backward{DeltaRuleBackward{shape}, t.node().inputs};
      for (const ValueId x : backward.inputs) backward.outputs.push_back(t.make(t.shape_of(x)));
      backward.inputs.push_back(dy);
      backward.outputs.push_back(t.make(2 * shape.value_width()));
      t.emit(backward);
      for (size_t i = 0; i < t.node().inputs.size(); ++i) t.add_to_gradient(t.input(i), backward.outputs[i]);
    });
  }
};

}  // namespace pintpot::op
