#pragma once

#include <cmath>

#include "ops/tape.h"

namespace pintpot::op {

/// scale * cos(position * frequency) for each frequency, then the sines.
struct Sinusoids {
  std::vector<float> frequencies;
  float scale = 1;
  size_t first_position = 0;
  bool sines_first = false;
  /// A token that gets zeros instead.
  std::optional<int32_t> blank_token;
  /// LongRoPE's, which fit_to_context puts in place of the others for a context longer than `short_context`.
  std::vector<float> long_frequencies;
  size_t short_context = SIZE_MAX;
  /// The scale is multiplied by 1 + rate * log(1 + the whole spans before the position).
  struct Growth {
    float rate = 0;
    size_t span = 1;
  };
  Growth growth;

  OpTraits traits() const { return {.name = "Sinusoids", .is_source = true}; }
  bool fits(const Widths& w) const { return w.out == 2 * frequencies.size(); }
  void run(const Step& s) const {
    const size_t half = frequencies.size();
    s.backend.fill(s.out[0], [&](const Matrix& y) {
      s.workers.pool.run(y.rows, [&](size_t row, size_t) {
        float* cosines = y.row<float>(row) + (sines_first ? half : 0);
        float* sines = y.row<float>(row) + (sines_first ? 0 : half);
        const auto position = static_cast<float>(first_position + s.position_of(row));
        const float grown = 1 + growth.rate * std::log1p(std::floor(position / growth.span));
        const float amplitude = s.tokens().tokens[row] == blank_token ? 0 : scale * grown;
        for (size_t i = 0; i < half; ++i) {
          const float angle = position * frequencies[i];
          cosines[i] = std::cos(angle) * amplitude;
          sines[i] = std::sin(angle) * amplitude;
        }
      });
    });
  }
};

/// RoPE: rotates pairs of elements in each head of x by the Sinusoids, which may cover only the head's start.
struct Rope : RopeLayout {
  OpTraits traits() const {
    return {.name = "Rope", .kernels = kernel_set<kernel::Rope>(), .row_wise = true, .in_place = true};
  }
  bool fits(const Widths& w) const { return w.are_equal(1) && w.out % head_dim == 0 && w.in[1] <= head_dim; }
  void run(const Step& s) const { s.launch(kernel::Rope{*this, s.in[0], s.in[1], s.out[0]}); }
  void differentiate(Tape& t) const { t.use_transpose(Rope{{head_dim, adjacent, !backwards}}); }
};

}  // namespace pintpot::op
