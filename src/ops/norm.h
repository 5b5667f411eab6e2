#pragma once

#include "ops/arithmetic.h"

namespace pintpot::op {

/// prior, dy, x -> dx
struct NormalizeBackward : Norm {
  bool has_gain;

  OpTraits traits() const {
    return {.name = "NormalizeBackward",
            .kernels = kernel_set<kernel::NormalizeBackward>(),
            .weight = has_gain ? WeightUse::kWhole : WeightUse::kNone,
            .in_place = true};
  }
  void run(const Step& s) const {
    const auto launch = [&](const Matrix& gain) {
      s.launch(kernel::NormalizeBackward{*this, s.in[0], s.in[1], s.in[2], gain, s.out[0]});
    };
    has_gain ? s.with_weight(launch) : launch({});
  }
};

/// RMSNorm or LayerNorm with no weight, so that the offset is the whole gain.
struct NormalizeToUnit : Norm {
  OpTraits traits() const {
    return {.name = "NormalizeToUnit",
            .kernels = kernel_set<kernel::Normalize>(),
            .row_wise = true,
            .in_place = true,
            .narrows = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(1) && w.out % width == 0; }
  void run(const Step& s) const { s.launch(kernel::Normalize{*this, s.in[0], {}, s.out[0]}); }
  void differentiate(Tape& t) const {
    t.on_backward(
        [&](ValueId dy) { t.add_to_gradient(t.input(0), {NormalizeBackward{*this, false}, {dy, t.input(0)}}); });
  }
};

/// x / sqrt(mean(x * x) + epsilon) * (offset + weight), after subtracting the mean from x if it `centers`.
struct Normalize : Norm {
  OpTraits traits() const {
    return {.name = "Normalize",
            .kernels = kernel_set<kernel::Normalize>(),
            .weight = WeightUse::kWhole,
            .row_wise = true,
            .narrows = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(1) && w.out % width == 0 && w.weight_columns == width; }
  void run(const Step& s) const {
    s.with_weight([&](const Matrix& gain) { s.launch(kernel::Normalize{*this, s.in[0], gain, s.out[0]}); });
  }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId dy) {
      const ValueId x = t.input(0);
      if (t.trains_weight()) {
        const NormalizeToUnit unit{{width, epsilon, centers, 1}};
        t.emit({AddColumnSums{}, {dy, t.apply(unit, {x}, t.shape_of(dy))}});
      }
      t.add_to_gradient(x, {NormalizeBackward{*this, true}, {dy, x}});
    });
  }
};

}  // namespace pintpot::op
