#pragma once

#include "ops/tape.h"

namespace pintpot::op {

/// prior, dy, x, gate -> the gradient by the gate
struct GateRowsBackward {
  OpTraits traits() const {
    return {.name = "GateRowsBackward", .kernels = kernel_set<kernel::GateRowsBackward>(), .in_place = true};
  }
  void run(const Step& s) const { s.launch(kernel::GateRowsBackward{s.in[0], s.in[1], s.in[2], s.in[3], s.out[0]}); }
};

/// x * sigmoid(the second input, which has one column)
struct GateRows {
  OpTraits traits() const {
    return {.name = "GateRows", .kernels = kernel_set<kernel::GateRows>(), .row_wise = true, .in_place = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(1) && w.in[1] == 1; }
  void run(const Step& s) const { s.launch(kernel::GateRows{s.in[0], s.in[1], s.out[0]}); }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId dy) {
      t.add_to_gradient(t.input(1), {GateRowsBackward{}, {dy, t.input(0), t.input(1)}});
      t.add_to_gradient(t.input(0), t.apply(*this, {dy, t.input(1)}, t.shape_of(dy)));
    });
  }
};

}  // namespace pintpot::op
