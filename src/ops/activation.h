#pragma once

#include "ops/arithmetic.h"

namespace pintpot::op {

/// x, up -> y, dy/dx, dy/dup
struct ActivateWithSlopes {
  Activation activation;

  OpTraits traits() const { return {"ActivateWithSlopes", kernel_set<kernel::Activate>()}; }
  void run(const Step& s) const {
    s.launch(kernel::Activate{activation, s.in[0], s.in[1], s.out[0], s.out[1], s.out[2]});
  }
};

/// activation(x), times the second input if there is one.
struct Activate {
  Activation activation;

  OpTraits traits() const {
    return {.name = "Activate",
            .kernels = kernel_set<kernel::Activate>(),
            .row_wise = true,
            .in_place = true,
            .narrows = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(w.in[1] > 0 ? 2 : 1); }
  void run(const Step& s) const { s.launch(kernel::Activate{activation, s.in[0], s.in[1], s.out[0]}); }
  /// The slopes are saved in place of the inputs: they are no larger, and leave the backward pass one multiply each.
  void differentiate(Tape& t) const {
    const ValueId by_x = t.make(t.shape_of(t.output()));
    const ValueId by_up = t.needs_gradient(t.input(1)) ? t.make(t.shape_of(t.output())) : kNoValue;
    t.replace(ActivateWithSlopes{activation}, {by_x, by_up});
    t.on_backward([=, &t](ValueId dy) {
      t.add_to_gradient(t.input(1), {Combine{}, {dy, by_up}});
      t.add_to_gradient(t.input(0), {Combine{}, {dy, by_x}});
    });
  }
};

}  // namespace pintpot::op
