#pragma once

#include "ops/linear.h"

// LoRA, and trainable tokens. LoRA is a matmul down to the rank, a Scale and a LoraUp, whether it is being trained or
// comes from a file, so that both give the same bits. A factor that is being trained is a value of the shape
// [rank, width], whichever of A and B it is. A frozen one is a weight, and its matmul down is a Linear.
namespace pintpot::op {

/// prior, dt, factor -> prior + dt * factor
struct LoraDownBackward {
  OpTraits traits() const {
    return {.name = "LoraDownBackward", .kernels = kernel_set<kernel::MatmulBackward>(), .in_place = true};
  }
  void run(const Step& s) const {
    const Panel factor(s.in[2]);
    s.launch(kernel::MatmulBackward{s.in[1], {&factor, 1}, s.in[0], s.out[0]});
  }
};

/// x, factor -> x * transpose(factor)
struct LoraDown {
  OpTraits traits() const { return {"LoraDown", kernel_set<kernel::Matmul>()}; }
  void run(const Step& s) const {
    const Panel factor(s.in[1]);
    s.launch(kernel::Matmul{s.in[0], {&factor, 1}, s.out[0]});
  }
  void differentiate(Tape& t) const {
    t.on_backward([&t](ValueId wide) {
      const ValueId x = t.input(0);
      const ValueId dy = t.as(wide, t.shape_of(x).dtype);
      t.emit({AddOuterProducts{}, {dy, x}, {t.parameter_gradient(t.input(1))}});
      t.add_to_gradient(x, {LoraDownBackward{}, {dy, t.input(1)}});
    });
  }
};

/// t, y, factor -> y + t * factor. A fourth input takes the place of t in the factor's gradient.
struct LoraUp {
  /// The factor is the node's weight, [width, rank], and no input.
  bool is_frozen = false;

  OpTraits traits() const {
    return {.name = "LoraUp",
            .kernels = kernel_set<kernel::Copy, kernel::Matmul, kernel::MatmulBackward>(),
            .weight = is_frozen ? WeightUse::kPanels : WeightUse::kNone,
            .row_wise = true,
            .in_place = true,
            .overwritten_input = 1};
  }
  bool fits(const Widths& w) const {
    return w.in[1] == w.out && (!is_frozen || (w.in[0] == w.weight_columns && w.out == w.weight_rows));
  }
  void run(const Step& s) const {
    if (!is_frozen) {
      const Panel factor(s.in[2]);
      return s.launch(kernel::MatmulBackward{s.in[0], {&factor, 1}, s.in[1], s.out[0]});
    }
    s.start_from(1);
    s.visit_weight([&](std::span<const Panel> panels) {
      s.launch(kernel::Matmul{s.in[0], panels, columns_for(s.out[0], panels), s.decoding_rows(), true});
    });
  }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId wide) {
      const ValueId low_rank = t.input(0);
      const ValueId factor = t.input(2);
      t.add_to_gradient(t.input(1), wide);
      const ValueId dy = t.as(wide, t.shape_of(low_rank).dtype);
      if (is_frozen) return t.add_to_gradient(low_rank, {MatmulBackward{}, {dy}});
      if (t.needs_gradient(low_rank)) {
        t.add_to_gradient(low_rank, t.apply(LoraDown{}, {dy, factor}, {t.node().rows, t.shape_of(low_rank).width}));
      }
      const ValueId learning = t.input(3) != kNoValue ? t.input(3) : low_rank;
      t.emit({AddOuterProducts{}, {learning, dy}, {t.parameter_gradient(factor)}});
    });
  }
};

/// dt -> a factor's gradient, with each row of dt added to its token's column.
struct AddToTokenColumns {
  std::optional<int32_t> padding_token;

  OpTraits traits() const { return {"AddToTokenColumns", kernel_set<kernel::AddToTokenColumns>()}; }
  void run(const Step& s) const {
    s.launch(kernel::AddToTokenColumns{s.in[0], s.tokens().tokens, padding_token.value_or(-1), s.out[0]});
  }
};

/// factor -> its column for each token. It is LoraDown for an embedding.
struct GatherColumns {
  /// A token whose column gets no gradient.
  std::optional<int32_t> padding_token;

  OpTraits traits() const { return {"GatherColumns", kernel_set<kernel::GatherColumns>()}; }
  void run(const Step& s) const { s.launch(kernel::GatherColumns{s.in[0], s.tokens().tokens, s.out[0]}); }
  void differentiate(Tape& t) const {
    t.on_backward(
        [&](ValueId dy) { t.emit({AddToTokenColumns{padding_token}, {dy}, {t.parameter_gradient(t.input(0))}}); });
  }
};

/// nothing -> for each row, 1 in the column of its token if that is among these, and else 0.
struct MatchTokens {
  std::vector<int32_t> tokens;

  OpTraits traits() const { return {"MatchTokens", kernel_set<kernel::MatchTokens>()}; }
  void run(const Step& s) const { s.launch(kernel::MatchTokens{s.tokens().tokens, tokens, s.out[0]}); }
};

}  // namespace pintpot::op
