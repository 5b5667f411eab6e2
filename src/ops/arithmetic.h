#pragma once

#include "ops/tape.h"

namespace pintpot::op {

/// prior, x, times -> prior + dropout(x) * times, where `prior` and `times` may be left out.
struct Combine {
  OpTraits traits() const {
    return {.name = "Combine", .kernels = kernel_set<kernel::Combine>(), .in_place = true, .narrows = true};
  }
  void run(const Step& s) const { s.launch(kernel::Combine{s.in[0], s.in[1], s.in[2], 1, s.dropout, s.out[0]}); }
  /// In a forward graph, this op is dropout.
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId dy) { t.add_to_gradient(t.input(1), {*this, {dy}, {}, t.node().dropout}); });
  }
};

/// dy, times -> nothing. Adds the rows of dy * times to the gradient of the weight, a vector.
struct AddColumnSums {
  OpTraits traits() const { return {"AddColumnSums", kernel_set<kernel::AddColumnSums>()}; }
  void run(const Step& s) const {
    s.gradients->change_gradient(s.weight, [&](size_t, const Matrix& host) {
      s.backend.borrow(host, [&](const Matrix& sums) { s.launch(kernel::AddColumnSums{s.in[0], s.in[1], sums}); });
    });
  }
};

/// a + b
struct Add {
  OpTraits traits() const {
    return {.name = "Add", .kernels = kernel_set<kernel::Add>(), .row_wise = true, .in_place = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(2); }
  void run(const Step& s) const { s.launch(kernel::Add{s.in[0], s.in[1], 1, s.out[0]}); }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId dy) {
      t.add_to_gradient(t.input(0), dy);
      t.add_to_gradient(t.input(1), dy);
    });
  }
};

/// x + weight, in every row.
struct AddBias {
  OpTraits traits() const {
    return {.name = "AddBias",
            .kernels = kernel_set<kernel::Add>(),
            .weight = WeightUse::kWhole,
            .row_wise = true,
            .in_place = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(1) && w.weight_columns == w.out; }
  void run(const Step& s) const {
    s.with_weight([&](const Matrix& bias) { s.launch(kernel::Add{s.in[0], repeated(bias), 1, s.out[0]}); });
  }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId dy) {
      if (t.trains_weight()) t.emit({AddColumnSums{}, {dy}});
      t.add_to_gradient(t.input(0), dy);
    });
  }
};

/// factor * x
struct Scale {
  float factor;

  OpTraits traits() const {
    return {
        .name = "Scale", .kernels = kernel_set<kernel::Combine>(), .row_wise = true, .in_place = true, .narrows = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(1); }
  void run(const Step& s) const { s.launch(kernel::Combine{.x = s.in[0], .factor = factor, .y = s.out[0]}); }
  void differentiate(Tape& t) const { t.use_transpose(*this); }
};

/// x * weight in every row. The weight has a value for each column, or one for all.
struct Gain {
  OpTraits traits() const {
    return {.name = "Gain",
            .kernels = kernel_set<kernel::ScaleColumns>(),
            .weight = WeightUse::kWhole,
            .row_wise = true,
            .in_place = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(1) && (w.weight_columns == w.out || w.weight_columns == 1); }
  void run(const Step& s) const {
    s.with_weight([&](const Matrix& gains) { s.launch(kernel::ScaleColumns{s.in[0], gains, s.out[0]}); });
  }
  void differentiate(Tape& t) const { t.use_transpose(*this); }
};

}  // namespace pintpot::op
