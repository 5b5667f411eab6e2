#pragma once

#include "ops/tape.h"

namespace pintpot::op {

/// prior, dy, logits, y -> dx
struct RouteBackward : Routing {
  OpTraits traits() const {
    return {.name = "RouteBackward", .kernels = kernel_set<kernel::RouteBackward>(), .in_place = true};
  }
  void run(const Step& s) const {
    s.launch(kernel::RouteBackward{*this, s.in[0], s.in[1], s.in[2], s.in[3], s.out[0]});
  }
};

/// Top-k routing: from a router's logits, each expert's routing weight, which is 0 for those that are not chosen.
struct Route : Routing {
  OpTraits traits() const {
    return {.name = "Route", .kernels = kernel_set<kernel::Route>(), .row_wise = true, .is_fetched = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(1) && chosen <= w.out; }
  void run(const Step& s) const { s.launch(kernel::Route{*this, s.in[0], s.out[0]}); }
  void differentiate(Tape& t) const {
    t.on_backward(
        [&](ValueId dy) { t.add_to_gradient(t.input(0), {RouteBackward{*this}, {dy, t.input(0), t.output()}}); });
  }
};

}  // namespace pintpot::op
