#pragma once

#include "backends/cuda/kernels/portable.h"

// Kernels that treat each row by itself, and their gradients. Each does what its namesake on the CPU does. A
// result may be one of the inputs, and a `prior` may be absent.
namespace pintpot::cuda {

/// y = prior + factor * dropout(x) * times, of which any may be absent. It also copies, converts, adds and clears.
struct Combine {
  Extent extent() const { return y.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const {
    const float term = x.get_or(r, c, 0) * dropout.factor(r, 0, c) * times.get_or(r, c, 1);
    y.set(r, c, fmaf(factor, term, prior.get_or(r, c, 0)));
  }

  View prior, x, times;
  float factor = 1;
  DropoutMask dropout;
  View y;
};

void enqueue(auto& gpu, const kernel::Combine& k) {
  gpu.launch(Combine{k.prior, k.x, k.times, k.factor, DropoutMask::on(gpu, k.dropout), k.y});
}

void enqueue(auto& gpu, const kernel::Copy& k) { gpu.launch(Combine{.x = k.x, .y = k.y}); }

void enqueue(auto& gpu, const kernel::Add& k) {
  gpu.launch(Combine{.prior = k.a, .x = k.b, .factor = k.scale, .y = k.y});
}

void enqueue(auto& gpu, const kernel::ScaleColumns& k) {
  gpu.launch(Combine{.x = k.x, .times = repeated(k.gains), .y = k.y});
}

void enqueue(auto& gpu, const kernel::MatchTokens& k) {
  std::vector<float> matches(k.y.rows);
  for (size_t c = 0; c < k.wanted.size(); ++c) {
    for (size_t r = 0; r < matches.size(); ++r) matches[r] = k.tokens[r] == k.wanted[c] ? 1 : 0;
    auto* column = reinterpret_cast<std::byte*>(const_cast<float*>(gpu.table(matches)));
    gpu.launch(
        Combine{.x = Matrix{column, DType::kF32, matches.size(), 1, sizeof(float)}, .y = k.y.slice_columns(c, 1)});
  }
}

/// y = activation(x) * up, and its derivatives by both where they are wanted.
struct Activate {
  struct Tangent {
    float value, slope;
  };

  Extent extent() const { return y.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const {
    const Tangent tangent = activated(x.get_or(r, c, 0));
    const float factor = up.get_or(r, c, 1);
    y.set(r, c, tangent.value * factor);
    if (by_x) by_x.set(r, c, tangent.slope * factor);
    if (by_up) by_up.set(r, c, tangent.value);
  }

  PINTPOT_DEVICE Tangent activated(float v) const {
    using enum Activation;
    if (activation == kRelu) return {v < 0 ? 0 : v, v > 0 ? 1.0F : 0.0F};
    if (activation == kGelu) {
      const float probability = erfcf(-v * 0.707106781F) / 2;
      return {v * probability, probability + v * 0.398942280F * expf(-v * v / 2)};
    }
    // (1 + tanh(z)) / 2 is sigmoid(2z).
    const float linear = activation == kTanhGelu ? 1.595769122F * v : v;
    const float cubic = activation == kTanhGelu ? 0.044715F * v * v * linear : 0;
    const float gate = sigmoid(linear + cubic);
    if (activation == kSigmoid) return {gate, gate * (1 - gate)};
    return {v * gate, gate + gate * (1 - gate) * (linear + 3 * cubic)};
  }

  Activation activation;
  View x, up, y, by_x, by_up;
};

void enqueue(auto& gpu, const kernel::Activate& k) {
  gpu.launch(Activate{k.activation, k.x, k.up, k.y, k.by_x, k.by_up});
}

void enqueue(auto& gpu, const kernel::GateRows& k) { gpu.launch(Activate{Activation::kSigmoid, k.gate, k.x, k.y}); }

struct SoftCap {
  Extent extent() const { return y.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const { y.set(r, c, soft_capped(x.get(r, c), cap)); }

  float cap;
  View x, y;
};

void enqueue(auto& gpu, const kernel::SoftCap& k) { gpu.launch(SoftCap{k.cap, k.x, k.y}); }

struct SoftCapBackward {
  Extent extent() const { return dx.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const {
    dx.set(r, c, prior.get_or(r, c, 0) + dy.get(r, c) * soft_cap_slope(y.get(r, c), cap));
  }

  float cap;
  View prior, dy, y, dx;
};

void enqueue(auto& gpu, const kernel::SoftCapBackward& k) {
  gpu.launch(SoftCapBackward{k.cap, k.prior, k.dy, k.y, k.dx});
}

struct Rope {
  Extent extent() const { return y.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const {
    const uint32_t within = c % static_cast<uint32_t>(rotation.head_dim);
    const uint32_t half = angles.columns / 2;
    if (within >= 2 * half) return y.set(r, c, x.get(r, c));
    // The first of a pair turns both.
    if (rotation.adjacent ? within % 2 == 1 : within >= half) return;
    const uint32_t angle = rotation.adjacent ? within / 2 : within;
    const uint32_t other = c + (rotation.adjacent ? 1 : half);
    const float cosine = angles.get(r, angle);
    const float sine = (rotation.backwards ? -1 : 1) * angles.get(r, half + angle);
    const float first = x.get(r, c);
    const float second = x.get(r, other);
    y.set(r, c, fmaf(first, cosine, -second * sine));
    y.set(r, other, fmaf(second, cosine, first * sine));
  }

  RopeLayout rotation;
  View x, angles, y;
};

void enqueue(auto& gpu, const kernel::Rope& k) { gpu.launch(Rope{k.layout, k.x, k.angles, k.y}); }

/// y = the norm of x; or if there is a dy, y = prior + the gradient by x.
struct Normalize {
  static constexpr uint32_t kGroupThreads = 256;

  Extent extent() const { return extent_of(y.rows, y.columns / norm.width); }

  template <class ThreadGroup>
  PINTPOT_DEVICE void run(ThreadGroup& threads, uint32_t r, uint32_t index) const {
    const auto width = static_cast<uint32_t>(norm.width);
    const uint32_t first = index * width;
    const auto mean_of = [&](auto term) { return threads.sum(width, term) / width; };
    const float mean = norm.centers ? mean_of([&](uint32_t i) { return x.get(r, first + i); }) : 0;
    const auto centered = [&](uint32_t i) { return x.get(r, first + i) - mean; };
    const float scale = 1 / sqrtf(mean_of([&](uint32_t i) { return centered(i) * centered(i); }) + norm.epsilon);
    const auto gain_at = [&](uint32_t i) { return norm.offset + gain.get_or(0, i, 0); };
    if (!dy) return threads.each(width, [&](uint32_t i) { y.set(r, first + i, centered(i) * scale * gain_at(i)); });

    const auto by_unit = [&](uint32_t i) { return dy.get(r, first + i) * gain_at(i); };
    const float along = mean_of([&](uint32_t i) { return by_unit(i) * centered(i); }) * scale * scale;
    const float shift = norm.centers ? mean_of(by_unit) : 0;
    threads.each(width, [&](uint32_t i) {
      y.set(r, first + i, prior.get_or(r, first + i, 0) + scale * (by_unit(i) - shift - along * centered(i)));
    });
  }

  Norm norm;
  View x, gain, y, prior, dy;
};

void enqueue(auto& gpu, const kernel::Normalize& k) { gpu.launch(Normalize{k.norm, k.x, k.gain, k.y}); }

void enqueue(auto& gpu, const kernel::NormalizeBackward& k) {
  gpu.launch(Normalize{k.norm, k.x, k.gain, k.dx, k.prior, k.dy});
}

/// y[r] = x[rows[r]]
struct GatherRows {
  Extent extent() const { return y.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const { y.set(r, c, x.get(element<uint32_t>(rows, r), c)); }

  View x;
  const uint32_t* rows;
  View y;
};

void enqueue(auto& gpu, const kernel::GatherRows& k) { gpu.launch(GatherRows{k.x, gpu.table(k.rows), k.y}); }

/// y[rows[r]] += x[r] * times[rows[r]], where no row comes twice.
struct AddToRows {
  Extent extent() const { return x.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const {
    const uint32_t to = element<uint32_t>(rows, r);
    y.add(to, c, x.get(r, c) * times.get_or(to, c, 1));
  }

  View x;
  const uint32_t* rows;
  View times, y;
};

void enqueue(auto& gpu, const kernel::AddToRows& k) { gpu.launch(AddToRows{k.x, gpu.table(k.rows), k.times, k.y}); }

/// Column c of x becomes column positions[c] of y.
struct ScatterColumns {
  Extent extent() const { return x.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const { y.set(r, element<uint32_t>(positions, c), x.get(r, c)); }

  View x;
  const uint32_t* positions;
  View y;
};

/// y[r, c] = x[c, columns[r]]
struct GatherColumns {
  Extent extent() const { return y.extent(); }
  PINTPOT_DEVICE void at(uint32_t r, uint32_t c) const { y.set(r, c, x.get(c, element<int32_t>(columns, r))); }

  View x;
  const int32_t* columns;
  View y;
};

void enqueue(auto& gpu, const kernel::GatherColumns& k) {
  gpu.launch(GatherColumns{k.factor, gpu.table(k.tokens), k.y});
}

/// y[c, columns[r]] += x[r, c], row by row, but for one column.
struct AddToColumns {
  Extent extent() const { return {1, x.columns}; }
  PINTPOT_DEVICE void at(uint32_t /*row*/, uint32_t c) const {
    for (uint32_t r = 0; r < x.rows; ++r) {
      if (const int32_t column = element<int32_t>(columns, r); column != skipped) y.add(c, column, x.get(r, c));
    }
  }

  View x;
  const int32_t* columns;
  int32_t skipped;
  View y;
};

void enqueue(auto& gpu, const kernel::AddToTokenColumns& k) {
  gpu.launch(AddToColumns{k.x, gpu.table(k.tokens), k.skipped, k.sums});
}

/// Adds each run of x * times that is as wide as the sums to them, row by row.
struct AddColumnSums {
  Extent extent() const { return {1, sums.columns}; }
  PINTPOT_DEVICE void at(uint32_t /*row*/, uint32_t column) const {
    float sum = sums.get(0, column);
    for (uint32_t r = 0; r < x.rows; ++r) {
      for (uint32_t c = column; c < x.columns; c += sums.columns) sum = fmaf(x.get(r, c), times.get_or(r, c, 1), sum);
    }
    sums.set(0, column, sum);
  }

  View x, times, sums;
};

void enqueue(auto& gpu, const kernel::AddColumnSums& k) { gpu.launch(AddColumnSums{k.x, k.times, k.sums}); }

/// y[r, i] = prior + the matmul of the i-th runs of a and b.
struct Dots {
  static constexpr uint32_t kGroupThreads = 32;
  static constexpr uint32_t kGroupsInBlock = 4;

  Extent extent() const { return y.extent(); }

  template <class ThreadGroup>
  PINTPOT_DEVICE void run(ThreadGroup& threads, uint32_t r, uint32_t index) const {
    const uint32_t width = a.columns / y.columns;
    const float dot =
        threads.sum(width, [&](uint32_t i) { return a.get(r, index * width + i) * b.get(r, index * width + i); });
    threads.each(1, [&](uint32_t) { y.set(r, index, prior.get_or(r, index, 0) + dot); });
  }

  View prior, a, b, y;
};

void enqueue(auto& gpu, const kernel::Dots& k) { gpu.launch(Dots{{}, k.a, k.b, k.y}); }

using RowwiseKernels = KernelList<Combine, Activate, SoftCap, SoftCapBackward, Rope, Normalize, GatherRows, AddToRows,
                                  ScatterColumns, GatherColumns, AddToColumns, AddColumnSums, Dots>;

}  // namespace pintpot::cuda
