#pragma once

#include "backends/cuda/kernels/portable.h"

// Kernels that go through one sequence's rows in order. See their namesakes on the CPU, whose sizes of state they
// keep to.
namespace pintpot::cuda {

/// `ring` holds the latest inputs before `first_position`.
struct Convolve {
  Extent extent() const { return y.extent(); }

  PINTPOT_DEVICE void at(uint32_t r, uint32_t channel) const {
    const uint32_t taps = weights.columns;
    const uint32_t position = backwards ? x.rows - 1 - r : first_position + r;
    float sum = 0;
    for (uint32_t lag = std::min(taps, position + 1); lag-- > 0;) {
      const bool is_given = position - lag >= first_position;
      const float input =
          is_given ? x.get(backwards ? r + lag : r - lag, channel) : ring.get((position - lag) % ring.rows, channel);
      sum = fmaf(input, weights.get(channel, taps - 1 - lag), sum);
    }
    y.set(r, channel, sum);
  }

  View weights, x, ring, y;
  uint32_t first_position;
  bool backwards;
};

/// Row r of x goes to its position's place in a ring.
struct WriteRing {
  Extent extent() const { return x.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const { ring.set((first_position + r) % ring.rows, c, x.get(r, c)); }

  View x, ring;
  uint32_t first_position;
};

struct LogDecay {
  Extent extent() const { return y.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const {
    const float v = x.get(r, c);
    y.set(r, c, -expf(rates.get(0, c)) * (gives_slope ? sigmoid(v) : fmaxf(v, 0) + log1pf(expf(-fabsf(v)))));
  }

  View rates, x, y;
  bool gives_slope;
};

void enqueue(auto& gpu, const kernel::LogDecay& k) { gpu.launch(LogDecay{k.log_rates, k.x, k.y, k.gives_slope}); }

/// DeltaInputs, or their gradients, or the log of them.
struct DeltaViews {
  View queries, keys, values, strengths, log_decays;
};

/// A thread for each column of a head's state, which it keeps in shared memory.
struct DeltaColumns {
  static constexpr uint32_t kGroupThreads = 32;

  struct Shared {
    View strip;
  };
  constexpr Shared lay_out(SharedRoom& room) const { return {room.take(std::max(key_dim, value_dim), kGroupThreads)}; }

  /// body(strip, lane, column), for those of a thread group's columns that are among the first `count`.
  template <class ThreadGroup, class Body>
  PINTPOT_DEVICE void over_columns(ThreadGroup& threads, uint32_t index, uint32_t count, const Body& body) const {
    SharedRoom room(threads.shared());
    const View strip = lay_out(room).strip;
    threads.each(std::min(count - index * kGroupThreads, uint32_t{kGroupThreads}),
                 [&](uint32_t lane) { body(strip, lane, index * kGroupThreads + lane); });
  }

  /// A column becomes decay * column + added(i). Returns what `reader(i)` then reads from it.
  template <class Added, class Reader>
  static PINTPOT_DEVICE float update_and_read(const View& strip, uint32_t lane, uint32_t height, float decay,
                                              const Added& added, const Reader& reader) {
    float read = 0;
    for (uint32_t i = 0; i < height; ++i) {
      const float value = fmaf(decay, strip.get(i, lane), added(i));
      strip.set(i, lane, value);
      read = fmaf(reader(i), value, read);
    }
    return read;
  }
  template <class Reader>
  static PINTPOT_DEVICE float read(const View& strip, uint32_t lane, uint32_t height, const Reader& reader) {
    float sum = 0;
    for (uint32_t i = 0; i < height; ++i) sum = fmaf(reader(i), strip.get(i, lane), sum);
    return sum;
  }
  static PINTPOT_DEVICE void clear(const View& strip, uint32_t lane) {
    for (uint32_t i = 0; i < strip.rows; ++i) strip.set(i, lane, 0);
  }

  constexpr uint32_t key_offset(uint32_t head) const { return head / group * key_dim; }

  uint32_t heads, group, key_dim, value_dim;
  float scale;
};

/// `state` has key_dim rows for each head, and holds the committed positions. If there are `recalled` and `changes`,
/// they get r and c of backends/cpu/training/delta_gradient.cpp.
struct DeltaRule : DeltaColumns {
  Extent extent() const { return {heads, ceil_div(value_dim, kGroupThreads)}; }

  template <class ThreadGroup>
  PINTPOT_DEVICE void run(ThreadGroup& threads, uint32_t head, uint32_t index) const {
    over_columns(threads, index, value_dim, [&](const View& strip, uint32_t lane, uint32_t j) {
      const uint32_t column = head * value_dim + j;
      for (uint32_t i = 0; i < key_dim; ++i)
        strip.set(i, lane, was_committed == 0 ? 0 : state.get(head * key_dim + i, j));
      for (uint32_t position = was_committed;; ++position) {
        for (uint32_t i = 0; state && position == committed && i < key_dim; ++i) {
          state.set(head * key_dim + i, j, strip.get(i, lane));
        }
        if (position == first_position + y.rows) break;
        const bool is_given = position >= first_position;
        const DeltaViews& in = is_given ? inputs : log;
        const uint32_t r = is_given ? position - first_position : position % log.keys.rows;
        const auto key = [&](uint32_t i) { return in.keys.get(r, key_offset(head) + i); };
        const float decay = expf(in.log_decays.get(r, head));
        const float memory = read(strip, lane, key_dim, key);
        const float change = fmaf(-decay, memory, in.values.get(r, column)) * in.strengths.get(r, head);
        const float answer = update_and_read(
            strip, lane, key_dim, decay, [&](uint32_t i) { return key(i) * change; },
            [&](uint32_t i) { return is_given ? in.queries.get(r, key_offset(head) + i) : 0; });
        if (is_given) y.set(r, column, answer * scale);
        if (recalled) recalled.set(r, column, memory);
        if (changes) changes.set(r, column, change);
      }
    });
  }

  DeltaViews inputs, log;
  View state, y;
  uint32_t first_position, was_committed, committed;
  View recalled, changes;
};

/// What the later sweeps of backends/cpu/training/delta_gradient.cpp share. They start from DeltaRule's r and c, and
/// from dy . y in the gradient by the log decays.
struct DeltaSweep : DeltaColumns {
  PINTPOT_DEVICE float decay(uint32_t t, uint32_t head) const { return expf(in.log_decays.get(t, head)); }
  /// The last row has none, and stands in with a factor of 0.
  constexpr uint32_t next(uint32_t t) const { return std::min(t + 1, dy.rows - 1); }

  DeltaViews in, d;
  View dy, recalled, changes;
};

/// Leaves dc in the place of dv.
struct DeltaBackByValues : DeltaSweep {
  Extent extent() const { return {heads, ceil_div(value_dim, kGroupThreads)}; }

  template <class ThreadGroup>
  PINTPOT_DEVICE void run(ThreadGroup& threads, uint32_t head, uint32_t index) const {
    over_columns(threads, index, value_dim, [&](const View& strip, uint32_t lane, uint32_t j) {
      const uint32_t column = head * value_dim + j;
      const uint32_t first = key_offset(head);
      clear(strip, lane);
      float dr = 0;
      for (uint32_t t = dy.rows; t-- > 0;) {
        const float seed = scale * dy.get(t, column);
        const float dc = update_and_read(
            strip, lane, key_dim, decay(next(t), head),
            [&](uint32_t i) { return in.keys.get(next(t), first + i) * dr + in.queries.get(t, first + i) * seed; },
            [&](uint32_t i) { return in.keys.get(t, first + i); });
        d.values.set(t, column, dc);
        dr = -decay(t, head) * in.strengths.get(t, head) * dc;
      }
    });
  }
};

/// From dc: dv, db, each row's term of d log a, and dr in the place of r.
struct DeltaBackByRows : DeltaSweep {
  Extent extent() const { return {dy.rows, heads}; }

  PINTPOT_DEVICE void at(uint32_t t, uint32_t head) const {
    float db = 0;
    float term = 0;
    for (uint32_t c = head * value_dim; c < (head + 1) * value_dim; ++c) {
      const float dc = d.values.get(t, c);
      const float r = recalled.get(t, c);
      const float dv = dc * in.strengths.get(t, head);
      const float dr = -decay(t, head) * dv;
      db += dc * (in.values.get(t, c) - decay(t, head) * r);
      term += dr * r - dc * changes.get(t, c);
      d.values.set(t, c, dv);
      recalled.set(t, c, dr);
    }
    d.strengths.set(t, head, db);
    d.log_decays.add(t, head, term);
  }
};

/// Adds to dq and dk, with the state transposed; and sums d log a from the last row.
struct DeltaBackByKeys : DeltaSweep {
  Extent extent() const { return {heads / group, ceil_div(key_dim, kGroupThreads)}; }

  template <class ThreadGroup>
  PINTPOT_DEVICE void run(ThreadGroup& threads, uint32_t key_head, uint32_t index) const {
    over_columns(threads, index, key_dim, [&](const View& strip, uint32_t lane, uint32_t i) {
      const uint32_t column = key_head * key_dim + i;
      for (uint32_t head = key_head * group; head < (key_head + 1) * group; ++head) {
        const auto row_of = [&](const View& all, uint32_t t) {
          return [&all, t, first = head * value_dim](uint32_t j) { return all.get(t, first + j); };
        };
        clear(strip, lane);
        for (uint32_t t = 0; t < dy.rows; ++t) {
          const float key = in.keys.get(t, column);
          d.keys.add(t, column, read(strip, lane, value_dim, row_of(recalled, t)));
          const auto added = [&](uint32_t j) { return row_of(changes, t)(j) * key; };
          d.queries.add(t, column,
                        scale * update_and_read(strip, lane, value_dim, decay(t, head), added, row_of(dy, t)));
        }
        clear(strip, lane);
        float next_key = 0;
        double sum = 0;
        for (uint32_t t = dy.rows; t-- > 0;) {
          const float query = scale * in.queries.get(t, column);
          const auto added = [&](uint32_t j) {
            return row_of(recalled, next(t))(j) * next_key + row_of(dy, t)(j) * query;
          };
          d.keys.add(t, column,
                     update_and_read(strip, lane, value_dim, decay(next(t), head), added, row_of(changes, t)));
          next_key = in.keys.get(t, column);
          if (i == 0) d.log_decays.set(t, head, sum += d.log_decays.get(t, head));
        }
      }
    });
  }
};

using RecurrentKernels =
    KernelList<Convolve, WriteRing, LogDecay, DeltaRule, DeltaBackByValues, DeltaBackByRows, DeltaBackByKeys>;

}  // namespace pintpot::cuda
