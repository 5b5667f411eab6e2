#pragma once

#include <cstddef>

#include "backends/cpu/workers.h"
#include "tensor/matrix.h"

// Kernels that go through one sequence's rows in order, and carry a state of a fixed size from call to call. Every row
// is worked out by the same steps wherever a call starts, so the bits do not depend on how a sequence is cut.
namespace pintpot::cpu {

/// Where a call stands in its sequence. The state holds the settled positions for good, and the inputs of later ones in
/// a log, so that any of those can be run again.
struct Carry {
  /// Aligned to a cache line. Null for a whole sequence of which nothing is kept.
  std::byte* state = nullptr;
  /// The rows that the log has room for.
  size_t most_uncommitted = 0;
  size_t first_position = 0;
  /// The number of settled positions before and after the call.
  size_t was_committed = 0;
  size_t committed = 0;
};

constexpr size_t kMaxTaps = 16;

struct ConvolutionShape {
  size_t channels;
  size_t taps;

  size_t state_bytes(size_t most_uncommitted) const {
    return (taps - 1 + most_uncommitted) * padded_stride(channels, DType::kF32);
  }
};

/// y[t] = the sum of weights[channel, i] * x[t + 1 + i - taps] over the taps i, in each channel by itself. The weights
/// are any plain float. `backwards` takes the rows from last to first, which is the transpose, and allows no state.
void convolve(const Matrix& weights, const Matrix& x, const Matrix& y, const Carry& carry, bool backwards,
              const Workers& workers);

constexpr size_t kMaxDeltaDim = 256;

struct DeltaShape {
  /// Neighbouring heads share a head of queries and keys.
  size_t heads;
  size_t key_heads;
  size_t key_dim;
  size_t value_dim;

  size_t key_width() const { return key_heads * key_dim; }
  size_t value_width() const { return heads * value_dim; }
  size_t head_floats() const { return key_dim * round_up<size_t>(value_dim, 64); }
  size_t log_floats() const { return key_width() + value_width() + 2 * heads; }
  size_t state_bytes(size_t most_uncommitted) const {
    return (heads * head_floats() + most_uncommitted * log_floats()) * sizeof(float);
  }
};

/// All f32, with the same rows.
struct DeltaInputs {
  /// All the queries, then all the keys.
  Matrix queries_and_keys;
  Matrix values;
  /// A column for each head.
  Matrix strengths;
  Matrix log_decays;

  DeltaInputs slice_rows(size_t first, size_t count) const {
    return {queries_and_keys.slice_rows(first, count), values.slice_rows(first, count),
            strengths.slice_rows(first, count), log_decays.slice_rows(first, count)};
  }
};

/// The gated delta rule. Each head has a matrix S [key_dim, value_dim] of f32 that starts at 0, and for each row:
///   S = exp(log decay) * S;  S += strength * k (v - k S);  y = q S / sqrt(key_dim)
void run_delta_rule(const DeltaShape& shape, const DeltaInputs& inputs, const Matrix& y, const Carry& carry,
                    const Workers& workers);

}  // namespace pintpot::cpu
