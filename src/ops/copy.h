#pragma once

#include "ops/tape.h"

namespace pintpot::op {

/// An input of the graph, copied to the backend's memory.
struct Load {
  OpTraits traits() const { return {.name = "Load", .is_source = true}; }
  bool fits(const Widths& w) const { return w.are_equal(1); }
  void run(const Step& s) const {
    s.backend.fill(s.out[0], [&](const Matrix& y) { host_backend().run(kernel::Copy{s.in[0], y}, s.workers); });
  }
};

/// The weight, a vector, as a value of one row. It serves an op that has another weight already.
struct Vector {
  OpTraits traits() const { return {"Vector", kernel_set<kernel::Copy>(), WeightUse::kWhole}; }
  bool fits(const Widths& w) const { return w.out == w.weight_columns; }
  void run(const Step& s) const {
    s.with_weight([&](const Matrix& values) { s.launch(kernel::Copy{values, s.out[0]}); });
  }
  /// Only a head's bias is ever trained in this form, and the head adds to its gradient.
  void differentiate(Tape& /*tape*/) const {}
};

/// x in another type.
struct Convert {
  OpTraits traits() const {
    return {.name = "Convert", .kernels = kernel_set<kernel::Copy>(), .row_wise = true, .narrows = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(1); }
  void run(const Step& s) const { s.launch(kernel::Copy{s.in[0], s.out[0]}); }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId dy) { t.add_to_gradient(t.input(0), dy); });
  }
};

}  // namespace pintpot::op
