// For one head, with the decay a, the strength b and q already scaled, a row does
//   r = k S',  c = b (v - a r),  S = a S' + k c,  y = q S
// where S' is the state before it. With G the gradient by S, and + marking the next row,
//   G = a+ G+ + k+ dr+ + q dy,  dc = k G,  dv = b dc,  dr = -a dv,  db = dc . (v - a r)
//   dq = S dy,  dk = G c + S' dr,  d log a = d log a+ + dy . y - dc . c + dr . r
// So no term needs S and G at once. The last two sweeps hold them transposed, since they sum along the values.
#include "backends/cpu/backend.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/training/delta_gradient.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

/// strip = decay * strip + a + b. Returns what `reader` reads from the result.
HWY_INLINE StripRow update_twice_and_read(float* strip, size_t height, float decay, const Outer& a, const Outer& b,
                                          const float* reader) {
  StripRow read = StripRow::zeros();
  for (size_t i = 0; i < height; ++i) {
    float* place = strip + i * kStripColumns;
    const StripRow row = a.row.times(a.column[i]).plus(b.column[i], b.row).plus(decay, StripRow::read(place));
    row.write(place);
    read = read.plus(reader[i], row);
  }
  return read;
}

/// One head's columns of the inputs, or of their gradients.
struct Head {
  Head(const DeltaShape& shape, const DeltaInputs& all, size_t head)
      : queries(
            all.queries_and_keys.slice_columns(head / (shape.heads / shape.key_heads) * shape.key_dim, shape.key_dim)),
        keys(queries.slice_columns(shape.key_width(), shape.key_dim)),
        values(all.values.slice_columns(head * shape.value_dim, shape.value_dim)),
        strengths(all.strengths.slice_columns(head, 1)),
        log_decays(all.log_decays.slice_columns(head, 1)) {}

  Matrix queries, keys, values, strengths, log_decays;
};

HWY_INLINE float* at(const Matrix& x, size_t row) { return x.row<float>(row); }
HWY_INLINE StripRow get(const Matrix& x, size_t row, size_t first) {
  return StripRow::read(at(x, row) + first, x.columns - first);
}
HWY_INLINE void put(const StripRow& values, const Matrix& x, size_t row, size_t first) {
  values.write(at(x, row) + first, x.columns - first);
}

struct Sweeps {
  Head in;
  Head d;
  Matrix dy;
  Matrix changes;
  /// r at first, and then dr.
  Matrix recalled;
  float* strip;
  size_t rows = dy.rows;
  size_t key_dim = in.keys.columns;
  size_t value_dim = dy.columns;
  float scale = 1 / std::sqrt(static_cast<float>(key_dim));

  void run() const {
    for (size_t t = 0; t < rows; ++t) *at(d.strengths, t) = *at(d.log_decays, t) = 0;
    for (size_t first = 0; first < value_dim; first += kStripColumns) {
      state_by_values(first);
      gradient_by_values(first);
    }
    for (size_t first = 0; first < key_dim; first += kStripColumns) {
      state_by_keys(first);
      gradient_by_keys(first);
    }
    double sum = 0;
    for (size_t t = rows; t-- > 0;) *at(d.log_decays, t) = sum += *at(d.log_decays, t);
  }

  float decay(size_t t) const { return decay_of(*at(in.log_decays, t)); }
  /// The last row has none, and stands in with a factor of 0.
  size_t next(size_t t) const { return std::min(t + 1, rows - 1); }

  void state_by_values(size_t first) const {
    std::fill_n(strip, key_dim * kStripColumns, 0.0F);
    StripRow r = StripRow::zeros();
    for (size_t t = 0; t < rows; ++t) {
      const StripRow change = get(in.values, t, first).plus(-decay(t), r).times(*at(in.strengths, t));
      put(r, recalled, t, first);
      put(change, changes, t, first);
      const auto [y, for_next] = update_and_read(strip, strip, key_dim, decay(t), {at(in.keys, t), change},
                                                 at(in.queries, t), at(in.keys, next(t)));
      *at(d.log_decays, t) += scale * y.dot(get(dy, t, first));
      r = for_next;
    }
  }

  void gradient_by_values(size_t first) const {
    std::fill_n(strip, key_dim * kStripColumns, 0.0F);
    StripRow dr = StripRow::zeros();
    for (size_t t = rows; t-- > 0;) {
      const StripRow dc = update_twice_and_read(strip, key_dim, decay(next(t)), {at(in.keys, next(t)), dr},
                                                {at(in.queries, t), get(dy, t, first).times(scale)}, at(in.keys, t));
      const StripRow r = get(recalled, t, first);
      const StripRow dv = dc.times(*at(in.strengths, t));
      dr = dv.times(-decay(t));
      put(dv, d.values, t, first);
      put(dr, recalled, t, first);
      *at(d.strengths, t) += dc.dot(get(in.values, t, first).plus(-decay(t), r));
      *at(d.log_decays, t) += dr.dot(r) - dc.dot(get(changes, t, first));
    }
  }

  void state_by_keys(size_t first) const {
    std::fill_n(strip, value_dim * kStripColumns, 0.0F);
    for (size_t t = 0; t < rows; ++t) {
      const auto [dq, dk] = update_and_read(strip, strip, value_dim, decay(t), {at(changes, t), get(in.keys, t, first)},
                                            at(dy, t), at(recalled, next(t)));
      put(get(d.queries, t, first).plus(scale, dq), d.queries, t, first);
      if (t + 1 < rows) put(get(d.keys, t + 1, first).plus(1, dk), d.keys, t + 1, first);
    }
  }

  void gradient_by_keys(size_t first) const {
    std::fill_n(strip, value_dim * kStripColumns, 0.0F);
    StripRow next_key = StripRow::zeros();
    for (size_t t = rows; t-- > 0;) {
      const StripRow dk = update_twice_and_read(strip, value_dim, decay(next(t)), {at(recalled, next(t)), next_key},
                                                {at(dy, t), get(in.queries, t, first).times(scale)}, at(changes, t));
      put(get(d.keys, t, first).plus(1, dk), d.keys, t, first);
      next_key = get(in.keys, t, first);
    }
  }
};

}  // namespace

void delta_rule_backward(const DeltaShape& shape, const DeltaInputs& inputs, const Matrix& dy,
                         const DeltaInputs& gradients, const Matrix& room, const Workers& workers) {
  const size_t group = shape.heads / shape.key_heads;
  // The heads that share their queries and keys add to the same gradients, in order.
  workers.pool.run(shape.key_heads, [&](size_t key_head, size_t worker) {
    const Head shared(shape, gradients, key_head * group);
    for (size_t t = 0; t < dy.rows; ++t) {
      for (const Matrix& sums : {shared.queries, shared.keys}) std::fill_n(sums.row<float>(t), sums.columns, 0.0F);
    }
    const size_t width = shape.value_dim;
    for (size_t head = key_head * group; head < (key_head + 1) * group; ++head) {
      Sweeps{{shape, inputs, head},
             {shape, gradients, head},
             dy.slice_columns(head * width, width),
             room.slice_columns(2 * head * width, width),
             room.slice_columns((2 * head + 1) * width, width),
             reinterpret_cast<float*>(workers.scratch_of(worker))}
          .run();
    }
  });
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(delta_rule_backward);

template <>
void run(const kernel::DeltaRuleBackward& k, const Workers& workers) {
  HWY_DYNAMIC_DISPATCH(delta_rule_backward)(k.shape, k.inputs, k.dy, k.gradients, k.workspace, workers);
}

}  // namespace pintpot::cpu
#endif
