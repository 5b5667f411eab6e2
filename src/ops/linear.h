#pragma once

#include "ops/tape.h"

namespace pintpot::op {

/// The columns of y = x * transpose(weight) that these panels give.
inline Matrix columns_for(const Matrix& y, std::span<const Panel> panels) {
  const size_t first = panels.front().first_row;
  return y.slice_columns(first, panels.back().first_row + panels.back().rows - first);
}

/// prior, dy -> prior + dy * the weight; and if it works in int8, a workspace for rounding dy.
struct MatmulBackward {
  OpTraits traits() const {
    return {.name = "MatmulBackward",
            .kernels = kernel_set<kernel::MatmulBackward>(),
            .weight = WeightUse::kPanels,
            .in_place = true};
  }
  void run(const Step& s) const {
    s.visit_weight([&](std::span<const Panel> panels) {
      s.launch(kernel::MatmulBackward{columns_for(s.in[1], panels), panels, s.in[0], s.out[0], s.out[1]});
    });
  }
};

/// a, b -> a LoRA factor's gradient, to which transpose(a) * b is added. With no output, it adds to the weight's.
struct AddOuterProducts {
  OpTraits traits() const { return {"AddOuterProducts", kernel_set<kernel::AddOuterProducts>()}; }
  void run(const Step& s) const {
    const auto add = [&](size_t first, const Matrix& sums) {
      s.launch(kernel::AddOuterProducts{s.in[0].slice_columns(first, sums.rows), s.in[1], s.example_starts, sums});
    };
    if (s.out[0].columns > 0) return add(0, s.out[0]);
    s.gradients->change_gradient(s.weight, [&](size_t first, const Matrix& host) {
      s.backend.borrow(host, [&](const Matrix& sums) { add(first, sums); });
    });
  }
};

/// Set by assign_types: how a matmul's input is rounded, and the workspace that it needs if it is rounded or reordered.
struct Staging {
  InputRounding rounding = InputRounding::kNone;
  size_t staging_width = 0;
};

/// x * transpose(weight), in x's precision.
struct Linear : Staging {
  OpTraits traits() const {
    return {.name = "Linear",
            .kernels = kernel_set<kernel::Matmul>(),
            .weight = WeightUse::kPanels,
            .row_wise = true,
            .workspace_width = staging_width};
  }
  bool fits(const Widths& w) const { return w.in[0] == w.weight_columns && w.out == w.weight_rows; }
  void run(const Step& s) const {
    Matrix x;
    s.visit_weight([&](std::span<const Panel> panels) {
      if (x.data == nullptr) x = s.backend.stage_inputs(s.in[0], panels.front(), rounding, s.out[1], s.workers);
      s.launch(kernel::Matmul{x, panels, columns_for(s.out[0], panels), s.decoding_rows()});
    });
  }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId wide) {
      const ValueId x = t.input(0);
      const ValueId dy = t.as(wide, t.shape_of(x).dtype);
      if (t.trains_weight()) t.emit({AddOuterProducts{}, {dy, x}});
      const ValueId staging =
          rounding == InputRounding::kInt8Rows ? t.make(int8_staging_width(t.shape_of(dy).width)) : kNoValue;
      t.add_to_gradient(x, {MatmulBackward{}, {dy}, {staging}});
    });
  }
};

}  // namespace pintpot::op
