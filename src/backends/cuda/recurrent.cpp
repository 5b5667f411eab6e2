#include "backends/cuda/backend.h"

namespace pintpot::cuda {
namespace {

DeltaColumns columns_of(const DeltaShape& shape) {
  return {static_cast<uint32_t>(shape.heads), static_cast<uint32_t>(shape.heads / shape.key_heads),
          static_cast<uint32_t>(shape.key_dim), static_cast<uint32_t>(shape.value_dim),
          1 / std::sqrt(static_cast<float>(shape.key_dim))};
}

DeltaViews views_of(const DeltaShape& shape, const DeltaInputs& in) {
  return {in.queries_and_keys.slice_columns(0, shape.key_width()),
          in.queries_and_keys.slice_columns(shape.key_width(), shape.key_width()), in.values, in.strengths,
          in.log_decays};
}

/// Puts the last `count` rows of x, which starts at that position, in their places in the ring.
void write_ring(Gpu& gpu, View x, size_t first_position, size_t count, const View& ring) {
  const uint32_t skipped = x.rows - count;
  x = {x.corner(skipped, 0), x.dtype, static_cast<uint32_t>(count), x.columns, x.stride};
  gpu.launch(WriteRing{x, ring, static_cast<uint32_t>(first_position + skipped)});
}

}  // namespace

void enqueue(Gpu& gpu, const kernel::CausalConv1d& k) {
  const auto& [weights, x, y, carry, backwards] = k;
  const Matrix ring{carry.state, DType::kF32, carry.state == nullptr ? 0 : weights.columns - 1 + carry.most_uncommitted,
                    x.columns, padded_stride(x.columns, DType::kF32)};
  gpu.launch(Convolve{weights, x, ring, y, static_cast<uint32_t>(carry.first_position), backwards});
  write_ring(gpu, x, carry.first_position, std::min(x.rows, ring.rows), ring);
}

void enqueue(Gpu& gpu, const kernel::DeltaRule& k) {
  const auto& [shape, inputs, y, carry] = k;
  DeltaRule kernel{columns_of(shape),
                   views_of(shape, inputs),
                   {},
                   {},
                   y,
                   static_cast<uint32_t>(carry.first_position),
                   static_cast<uint32_t>(carry.was_committed),
                   static_cast<uint32_t>(carry.committed)};
  if (carry.state == nullptr) return gpu.launch(kernel);

  kernel.state = Matrix{carry.state, DType::kF32, shape.heads * shape.key_dim, shape.value_dim,
                        shape.head_floats() / shape.key_dim * sizeof(float)};
  Matrix rest{carry.state + shape.state_bytes(0), DType::kF32, carry.most_uncommitted, 0,
              shape.log_floats() * sizeof(float)};
  constexpr auto kLogged =
      std::array{&DeltaViews::keys, &DeltaViews::values, &DeltaViews::strengths, &DeltaViews::log_decays};
  for (const auto part : kLogged) {
    rest = rest.slice_columns(rest.columns, (kernel.inputs.*part).columns);
    kernel.log.*part = rest;
  }
  gpu.launch(kernel);
  const size_t uncommitted = carry.first_position + y.rows - std::max(carry.committed, carry.first_position);
  for (const auto part : kLogged)
    write_ring(gpu, kernel.inputs.*part, carry.first_position, uncommitted, kernel.log.*part);
}

void enqueue(Gpu& gpu, const kernel::DeltaRuleBackward& k) {
  const auto& [shape, inputs, dy, gradients, workspace] = k;
  const DeltaSweep sweep{columns_of(shape),
                         views_of(shape, inputs),
                         views_of(shape, gradients),
                         dy,
                         workspace.slice_columns(0, dy.columns),
                         workspace.slice_columns(dy.columns, dy.columns)};
  // The result is made again in the place of dv.
  gpu.launch(DeltaRule{columns_of(shape), sweep.in, {}, {}, gradients.values, 0, 0, 0, sweep.recalled, sweep.changes});
  gpu.launch(Dots{{}, dy, gradients.values, gradients.log_decays});
  gpu.launch(DeltaBackByValues{sweep});
  gpu.launch(DeltaBackByRows{sweep});
  gpu.launch(Combine{.y = gradients.queries_and_keys});
  gpu.launch(DeltaBackByKeys{sweep});
}

}  // namespace pintpot::cuda
