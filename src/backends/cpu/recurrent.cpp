// Every row is computed by the same steps wherever a launch starts, so the bits do not depend on how a sequence is cut.
#include "backends/cpu/backend.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "backends/cpu/rowwise.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/recurrent.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/strips-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pintpot::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kBlockChannels = 512;
constexpr size_t kBlockRows = 128;
static_assert(2 * kBlockChannels * kMaxTaps * sizeof(float) <= kMinScratchBytes);

HWY_INLINE void prefetch(const float* from, size_t count) {
  for (size_t i = 0; i < count; i += 16) __builtin_prefetch(from + i);
}

/// Returns [taps, kBlockChannels], in the scratch.
const float* turn_weights(Matrix weights, float* scratch) {
  const size_t channels = weights.rows;
  const size_t taps = weights.columns;
  float* stored = scratch + taps * kBlockChannels;
  Matrix widened{reinterpret_cast<std::byte*>(stored), DType::kF32, channels, taps, taps * sizeof(float)};
  if (weights.stride == taps * dtype_bytes(weights.dtype)) {
    weights.rows = widened.rows = 1;
    weights.columns = widened.columns = channels * taps;
  }
  cpu::convert(weights, widened);
  for (size_t tap = 0; tap < taps; ++tap) {
    for (size_t i = 0; i < channels; ++i) scratch[tap * kBlockChannels + i] = stored[i * taps + tap];
  }
  return scratch;
}

HWY_INLINE void weigh_rows(const float* weights, std::span<const float* const> rows, size_t channels, float* y) {
  for (size_t first = 0; first < channels; first += kStripColumns) {
    StripRow sums = StripRow::zeros();
    for (size_t tap = 0; tap < rows.size(); ++tap) {
      const StripRow x = StripRow::read(rows[tap] + first, channels - first);
      const StripRow weight = StripRow::read(weights + tap * kBlockChannels + first, channels - first);
      sums = StripRow::of([&](size_t i)
                              PINTPOT_INLINE_LAMBDA { return hn::MulAdd(x.parts[i], weight.parts[i], sums.parts[i]); });
    }
    sums.write(y + first, channels - first);
  }
}

/// Where each input of a position is: among the rows of the call, or before them in the log.
class DeltaRows {
 public:
  struct Row {
    float* keys;
    float* values;
    float* strengths;
    float* log_decays;
  };

  DeltaRows(const DeltaShape& shape, const DeltaInputs& inputs, const Carry& carry)
      : shape_(shape), in_(inputs), carry_(carry) {}

  Row at(size_t position) const { return position < carry_.first_position ? logged(position) : given(position); }

  void log(size_t position) const {
    const Row from = given(position);
    const Row to = logged(position);
    std::copy_n(from.keys, shape_.key_width(), to.keys);
    std::copy_n(from.values, shape_.value_width(), to.values);
    std::copy_n(from.strengths, shape_.heads, to.strengths);
    std::copy_n(from.log_decays, shape_.heads, to.log_decays);
  }

 private:
  Row given(size_t position) const {
    const size_t row = position - carry_.first_position;
    return {in_.queries_and_keys.row<float>(row) + shape_.key_width(), in_.values.row<float>(row),
            in_.strengths.row<float>(row), in_.log_decays.row<float>(row)};
  }
  Row logged(size_t position) const {
    auto* keys = reinterpret_cast<float*>(carry_.state + shape_.state_bytes(position % carry_.most_uncommitted));
    float* strengths = keys + shape_.key_width() + shape_.value_width();
    return {keys, keys + shape_.key_width(), strengths, strengths + shape_.heads};
  }

  const DeltaShape& shape_;
  const DeltaInputs& in_;
  const Carry& carry_;
};

/// Committed rows change the state itself. The others go on from it in the scratch.
void run_strip(const DeltaShape& shape, const DeltaInputs& inputs, const Matrix& y, const Carry& carry, size_t head,
               size_t first_column, float* scratch) {
  const DeltaRows rows(shape, inputs, carry);
  const size_t height = shape.key_dim;
  const size_t count = shape.value_dim - first_column;
  const size_t key_offset = head / (shape.heads / shape.key_heads) * height;
  const size_t value_offset = head * shape.value_dim + first_column;
  const size_t end = carry.first_position + y.rows;
  const float scale = 1 / std::sqrt(static_cast<float>(height));

  float* const home = carry.state == nullptr
                          ? scratch
                          : reinterpret_cast<float*>(carry.state) + head * shape.head_floats() + first_column * height;
  if (carry.was_committed == 0) std::fill_n(home, height * kStripColumns, 0.0F);

  DeltaRows::Row row = rows.at(carry.was_committed);
  StripRow recalled = StripRow::zeros();
  for (size_t i = 0; i < height; ++i) {
    recalled = recalled.plus(row.keys[key_offset + i], StripRow::read(home + i * kStripColumns));
  }
  for (size_t position = carry.was_committed; position < end; ++position) {
    const DeltaRows::Row next = rows.at(std::min(position + 1, end - 1));
    const bool is_given = position >= carry.first_position;
    const size_t index = position - carry.first_position;
    if (is_given && index + 2 < y.rows) {
      prefetch(inputs.queries_and_keys.row<float>(index + 1) + key_offset, height);
      prefetch(inputs.queries_and_keys.row<float>(index + 2) + shape.key_width() + key_offset, height);
      prefetch(next.values + value_offset, kStripColumns);
      prefetch(next.strengths + head, 1);
      prefetch(next.log_decays + head, 1);
      prefetch(y.row<float>(index) + value_offset, kStripColumns);
    }
    const float decay = decay_of(row.log_decays[head]);
    const StripRow change =
        StripRow::read(row.values + value_offset, count).plus(-decay, recalled).times(row.strengths[head]);
    const float* query = (is_given ? inputs.queries_and_keys.row<float>(index) : row.keys) + key_offset;
    const auto [answer, for_next] =
        update_and_read(position <= carry.committed ? home : scratch, position < carry.committed ? home : scratch,
                        height, decay, {row.keys + key_offset, change}, query, next.keys + key_offset);
    if (is_given) answer.times(scale).write(y.row<float>(index) + value_offset, count);
    recalled = for_next;
    row = next;
  }
}

}  // namespace

void convolve(const Matrix& weights, const Matrix& x, const Matrix& y, const Carry& carry, bool backwards,
              const Workers& workers) {
  const size_t taps = weights.columns;
  // The state is the latest inputs, in a ring.
  const Matrix ring{carry.state, DType::kF32, carry.state == nullptr ? 0 : taps - 1 + carry.most_uncommitted, x.columns,
                    padded_stride(x.columns, DType::kF32)};
  const auto row_of = [&](const Matrix& rows, size_t position) {
    return rows.row<float>(backwards ? rows.rows - 1 - position : position - carry.first_position);
  };
  const size_t blocks = ceil_div(x.columns, kBlockChannels);
  const size_t end = carry.first_position + x.rows;
  workers.pool.run(blocks * ceil_div(x.rows, kBlockRows), [&](size_t task, size_t worker) HWY_ATTR {
    const size_t channel = task % blocks * kBlockChannels;
    const size_t channels = std::min(kBlockChannels, x.columns - channel);
    const float* turned =
        turn_weights(weights.slice_rows(channel, channels), reinterpret_cast<float*>(workers.scratch_of(worker)));
    const size_t first = carry.first_position + task / blocks * kBlockRows;
    for (size_t position = first; position < std::min(first + kBlockRows, end); ++position) {
      const size_t seen = std::min(taps, position + 1);
      std::array<const float*, kMaxTaps> rows{};
      for (size_t i = 0, at = position + 1 - seen; i < seen; ++i, ++at) {
        rows[i] = (at < carry.first_position ? ring.row<float>(at % ring.rows) : row_of(x, at)) + channel;
      }
      if (position + 2 < end) {
        prefetch(row_of(x, position + 2) + channel, channels);
        prefetch(row_of(y, position + 2) + channel, channels);
      }
      weigh_rows(turned + (taps - seen) * kBlockChannels, {rows.data(), seen}, channels, row_of(y, position) + channel);
    }
  });
  for (size_t position = end - std::min(x.rows, ring.rows); position < end; ++position) {
    std::copy_n(row_of(x, position), x.columns, ring.row<float>(position % ring.rows));
  }
}

void run_delta_rule(const DeltaShape& shape, const DeltaInputs& inputs, const Matrix& y, const Carry& carry,
                    const Workers& workers) {
  const size_t strips = ceil_div(shape.value_dim, kStripColumns);
  workers.pool.run(shape.heads * strips, [&](size_t task, size_t worker) {
    run_strip(shape, inputs, y, carry, task / strips, task % strips * kStripColumns,
              reinterpret_cast<float*>(workers.scratch_of(worker)));
  });
  if (carry.state == nullptr) return;
  const DeltaRows rows(shape, inputs, carry);
  const size_t end = carry.first_position + y.rows;
  for (size_t position = std::max(carry.committed, carry.first_position); position < end; ++position)
    rows.log(position);
}

}  // namespace pintpot::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pintpot::cpu {

HWY_EXPORT(convolve);
HWY_EXPORT(run_delta_rule);

template <>
void run(const kernel::CausalConv1d& k, const Workers& workers) {
  HWY_DYNAMIC_DISPATCH(convolve)(k.weights, k.x, k.y, k.carry, k.backwards, workers);
}

template <>
void run(const kernel::DeltaRule& k, const Workers& workers) {
  HWY_DYNAMIC_DISPATCH(run_delta_rule)(k.shape, k.inputs, k.y, k.carry, workers);
}

}  // namespace pintpot::cpu
#endif
