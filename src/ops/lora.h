#pragma once

#include "ops/linear.h"

// LoRA, and trainable tokens. A factor is a value of the shape [rank, width], whichever of A and B it is.
namespace pintpot::op {

/// x, factor -> scale * x * transpose(factor)
struct LoraDown {
  float scale;

  OpTraits traits() const { return {"LoraDown", kernel_set<kernel::LoraDown>()}; }
  void run(const Step& s) const { s.launch(kernel::LoraDown{s.in[0], s.in[1], scale, s.out[0]}); }
  void differentiate(Tape& t) const;
};

/// prior, t, factor -> prior + t * factor. A fourth input takes the place of t in the factor's gradient.
struct LoraUp {
  /// The scale of the op that made t. The backward pass applies it here, before it rounds the gradient by t.
  float down_scale = 1;

  OpTraits traits() const {
    return {.name = "LoraUp", .kernels = kernel_set<kernel::MatmulBackward>(), .in_place = true};
  }
  void run(const Step& s) const {
    const Panel factor(s.in[2]);
    s.launch(kernel::MatmulBackward{s.in[1], {&factor, 1}, s.in[0], s.out[0]});
  }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId wide) {
      const ValueId low_rank = t.input(1);
      const ValueId factor = t.input(2);
      t.add_to_gradient(t.input(0), wide);
      const ValueId dy = t.as(wide, t.shape_of(low_rank).dtype);
      if (t.needs_gradient(low_rank)) {
        t.add_to_gradient(low_rank, t.apply(LoraDown{down_scale}, {dy, factor}, t.shape_of(low_rank)));
      }
      const ValueId learning = t.input(3) != kNoValue ? t.input(3) : low_rank;
      t.emit({AddOuterProducts{}, {learning, dy}, {t.parameter_gradient(factor)}});
    });
  }
};

/// LoraUp's rule has applied the scale to the gradient by this op's result.
inline void LoraDown::differentiate(Tape& t) const {
  t.on_backward([&t](ValueId wide) {
    const ValueId x = t.input(0);
    const ValueId dy = t.as(wide, t.shape_of(x).dtype);
    t.emit({AddOuterProducts{}, {dy, x}, {t.parameter_gradient(t.input(1))}});
    t.add_to_gradient(x, {LoraUp{}, {dy, t.input(1)}});
  });
}

/// dt -> a factor's gradient, with each row of dt added to its token's column.
struct AddToTokenColumns {
  std::optional<int32_t> padding_token;

  OpTraits traits() const { return {"AddToTokenColumns", kernel_set<kernel::AddToTokenColumns>()}; }
  void run(const Step& s) const {
    s.launch(kernel::AddToTokenColumns{s.in[0], s.tokens().tokens, padding_token.value_or(-1), s.out[0]});
  }
};

/// factor -> scale * its column for each token. It is LoraDown for an embedding.
struct GatherColumns {
  float scale;
  /// A token whose column gets no gradient.
  std::optional<int32_t> padding_token;

  OpTraits traits() const { return {"GatherColumns", kernel_set<kernel::GatherColumns>()}; }
  void run(const Step& s) const { s.launch(kernel::GatherColumns{s.in[0], s.tokens().tokens, scale, s.out[0]}); }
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
