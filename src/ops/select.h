#pragma once

#include "ops/tape.h"

namespace pintpot::op {

/// prior, dy -> prior, with dy added to the rows of the output tokens.
struct AddToOutputRows {
  OpTraits traits() const {
    return {.name = "AddToOutputRows", .kernels = kernel_set<kernel::Copy, kernel::AddToRows>(), .in_place = true};
  }
  void run(const Step& s) const {
    s.start_from(0);
    s.launch(kernel::AddToRows{s.in[1], s.batch.output_rows, {}, s.out[0]});
  }
};

/// The rows of x at which the batch wants a result.
struct SelectOutputs {
  OpTraits traits() const { return {"SelectOutputs", kernel_set<kernel::GatherRows>()}; }
  bool fits(const Widths& w) const { return w.are_equal(1); }
  void run(const Step& s) const { s.launch(kernel::GatherRows{s.in[0], s.batch.output_rows, s.out[0]}); }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId dy) { t.add_to_gradient(t.input(0), {AddToOutputRows{}, {dy}}); });
  }
};

/// The rows of the second input whose sequences use this adapter, and the other rows of the first.
struct SelectAdapter {
  uint32_t adapter_id;

  OpTraits traits() const {
    return {.name = "SelectAdapter", .kernels = kernel_set<kernel::Copy>(), .row_wise = true, .in_place = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(2); }
  void run(const Step& s) const {
    const Matrix& y = s.out[0];
    const auto source_of = [&](size_t row) {
      const Segment& segment = s.segment_of(s.rows == Rows::kOutputs ? s.batch.output_rows[row] : row);
      return &s.in[segment.adapter_id == adapter_id ? 1 : 0];
    };
    for (size_t first = 0, end = 0; first < y.rows; first = end) {
      const Matrix* x = source_of(first);
      while (end < y.rows && source_of(end) == x) ++end;
      if (x->data != y.data)
        s.launch(kernel::Copy{x->slice_rows(first, end - first), y.slice_rows(first, end - first)});
    }
  }
};

}  // namespace pintpot::op
