#pragma once

#include "ops/tape.h"

namespace pintpot::op {

inline void look_up(const Step& s, FunctionRef<size_t(size_t row)> index_of) {
  s.backend.fill(s.out[0], [&](const Matrix& y) {
    s.workers.pool.run(y.rows, [&](size_t row, size_t worker) {
      s.weights.copy_row(s.weight, index_of(row), y.slice_rows(row, 1),
                         {s.workers.scratch_of(worker), kMinScratchBytes});
    });
  });
}

/// dy -> nothing. Adds each row to the table's gradient at its token, or at its position plus an offset.
struct AddToTableRows {
  std::optional<size_t> position_offset;
  std::optional<int32_t> padding_token;

  OpTraits traits() const { return {"AddToTableRows"}; }
  /// Few rows change, so the gradient stays on the host.
  void run(const Step& s) const {
    const Matrix dy = s.backend.fetch(s.in[0]);
    for (size_t row = 0; row < dy.rows; ++row) {
      const int32_t token = s.tokens().tokens[row];
      if (!position_offset && token == padding_token) continue;
      s.gradients->change_gradient(s.weight, position_offset ? s.position_of(row) + *position_offset : token, 1,
                                   [&](size_t, const Matrix& sums) {
                                     host_backend().run(kernel::Add{sums, dy.slice_rows(row, 1), 1, sums}, s.workers);
                                   });
    }
  }
};

/// The weight's row for each token, or for each id of its input.
struct Embed {
  /// A token whose row gets no gradient.
  std::optional<int32_t> padding_token;

  OpTraits traits() const { return {.name = "Embed", .weight = WeightUse::kRows, .is_source = true}; }
  bool fits(const Widths& w) const { return w.in[0] <= 1 && w.out == w.weight_columns; }
  void run(const Step& s) const {
    const Matrix& ids = s.in[0];
    look_up(s, [&](size_t row) { return ids.columns > 0 ? *ids.row<int32_t>(row) : s.tokens().tokens[row]; });
  }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId dy) { t.emit({AddToTableRows{.padding_token = padding_token}, {dy}}); });
  }
};

/// The weight's row for each token's position, plus an offset.
struct EmbedPositions {
  size_t offset;

  OpTraits traits() const { return {.name = "EmbedPositions", .weight = WeightUse::kRows, .is_source = true}; }
  bool fits(const Widths& w) const { return w.out == w.weight_columns; }
  void run(const Step& s) const {
    look_up(s, [&](size_t row) { return s.position_of(row) + offset; });
  }
  void differentiate(Tape& t) const {
    t.on_backward([&](ValueId dy) { t.emit({AddToTableRows{offset}, {dy}}); });
  }
};

}  // namespace pintpot::op
