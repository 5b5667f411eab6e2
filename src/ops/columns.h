#pragma once

#include "ops/tape.h"

namespace pintpot::op {

/// prior, dy -> prior, with dy added to its columns from `first` on.
struct AddToColumns {
  size_t first;

  OpTraits traits() const {
    return {.name = "AddToColumns", .kernels = kernel_set<kernel::Copy, kernel::Add>(), .in_place = true};
  }
  void run(const Step& s) const {
    s.start_from(0);
    const Matrix sums = s.out[0].slice_columns(first, s.in[1].columns);
    s.launch(kernel::Add{sums, s.in[1], 1, sums});
  }
  void differentiate(Tape& t) const;
};

/// A copy of some of x's columns, as many as the node is wide.
struct TakeColumns {
  size_t first;

  OpTraits traits() const { return {.name = "TakeColumns", .kernels = kernel_set<kernel::Copy>(), .row_wise = true}; }
  bool fits(const Widths& w) const { return first + w.out <= w.in[0]; }
  void run(const Step& s) const { s.launch(kernel::Copy{s.in[0].slice_columns(first, s.out[0].columns), s.out[0]}); }
  void differentiate(Tape& t) const {
    t.on_backward([&t, *this](ValueId dy) { t.add_to_gradient(t.input(0), {AddToColumns{first}, {dy}}); });
  }
};

inline void AddToColumns::differentiate(Tape& t) const {
  t.on_backward([&](ValueId dy) {
    t.add_to_gradient(t.input(1), t.apply(TakeColumns{first}, {dy}, t.shape_of(t.input(1))));
    t.add_to_gradient(t.input(0), dy);
  });
}

/// A view of the same.
struct Columns {
  size_t first;

  OpTraits traits() const { return {.name = "Columns", .row_wise = true, .view_from = first}; }
  bool fits(const Widths& w) const { return first + w.out <= w.in[0]; }
  void run(const Step& /*step*/) const {}
  /// The view becomes a copy, since saving a view would save all of x.
  void differentiate(Tape& t) const {
    t.replace(TakeColumns{first}, {});
    TakeColumns{first}.differentiate(t);
  }
};

/// Runs of x's columns, copied side by side.
struct PickColumns {
  struct Run {
    size_t first;
    size_t count;
  };
  std::vector<Run> runs;
  /// Puts them back instead, among zeros.
  bool backwards = false;

  OpTraits traits() const { return {.name = "PickColumns", .kernels = kernel_set<kernel::Copy>(), .row_wise = true}; }
  bool fits(const Widths& w) const {
    return std::ranges::all_of(runs,
                               [&](const Run& run) { return run.first + run.count <= (backwards ? w.out : w.in[0]); });
  }
  void run(const Step& s) const {
    if (backwards) s.launch(kernel::Copy{{}, s.out[0]});
    size_t packed = 0;
    for (const auto [first, count] : runs) {
      s.launch(kernel::Copy{s.in[0].slice_columns(backwards ? packed : first, count),
                            s.out[0].slice_columns(backwards ? first : packed, count)});
      packed += count;
    }
  }
  void differentiate(Tape& t) const { t.use_transpose(PickColumns{runs, !backwards}); }
};

}  // namespace pintpot::op
