#pragma once

#include "ops/tape.h"

namespace pintpot::op {

/// prior, dy, y -> dx
struct SoftCapBackward {
  float cap;

  OpTraits traits() const {
    return {.name = "SoftCapBackward", .kernels = kernel_set<kernel::SoftCapBackward>(), .in_place = true};
  }
  void run(const Step& s) const { s.launch(kernel::SoftCapBackward{cap, s.in[0], s.in[1], s.in[2], s.out[0]}); }
};

/// cap * tanh(x / cap)
struct SoftCap {
  float cap;

  OpTraits traits() const {
    return {.name = "SoftCap", .kernels = kernel_set<kernel::SoftCap>(), .row_wise = true, .in_place = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(1); }
  void run(const Step& s) const { s.launch(kernel::SoftCap{cap, s.in[0], s.out[0]}); }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId dy) { t.add_to_gradient(t.input(0), {SoftCapBackward{cap}, {dy, t.output()}}); });
  }
};

}  // namespace pintpot::op
