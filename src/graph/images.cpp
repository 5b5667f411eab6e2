#include "graph/images.h"

#include "ops/image.h"

namespace pintpot {
namespace {

Rows rows_after(Value x, const Window& window) { return Rows::pixels(x.rows.halvings + window.stride - 1); }

}  // namespace

Value pixels(const Scope& model) {
  return model.builder->add({.op = op::Pixels{}, .width = 3, .rows = Rows::pixels(0)});
}

Value frozen_batch_norm(const Scope& module, size_t channels, float epsilon) {
  std::vector<ValueId> inputs;
  for (const char* name : {"bias", "weight", "running_mean", "running_var"}) {
    inputs.push_back(stored_vector(module / name, channels).id);
  }
  module.builder->ignore((module / "num_batches_tracked").name);
  return module.builder->add({op::ScalesAndShifts{epsilon}, std::move(inputs), 2 * channels});
}

Value bias_alone(const Scope& module, size_t channels) {
  return module.builder->add({op::ScalesAndShifts{}, {stored_vector(module / "bias", channels).id}, 2 * channels});
}

Value conv2d(Value x, const Scope& module, Value scales_and_shifts, const ConvolutionSettings& settings) {
  const Window& window = settings.window;
  const size_t filters = scales_and_shifts.width / 2;
  const WeightId weight = x.builder->filters((module / "weight").name, {filters, x.width, window.size, window.size});
  const op::Conv2d convolution{window, x.rows.halvings, settings.rectifies,
                               packed_filter_floats(filters, window.taps() * x.width)};
  NodeSpec node{convolution, {x.id, scales_and_shifts.id}, filters, weight, module.name};
  if (settings.residual) node.inputs.push_back(settings.residual->id);
  return x.builder->add(std::move(node), settings.gives_source ? Rows::kSource : rows_after(x, window));
}

Value max_pool(Value x, const Window& window) {
  return x.builder->add({op::MaxPool{window, x.rows.halvings}, {x.id}, x.width}, rows_after(x, window));
}

Value grid_sinusoids(Value map, size_t width, float temperature) {
  return map.builder->add(
      {.op = op::GridSinusoids{map.rows.halvings, temperature}, .width = width, .rows = Rows::kSource});
}

std::map<Rows, size_t> count_pixels(Grid image) {
  constexpr size_t kMostHalvings = 6;
  std::map<Rows, size_t> counts;
  for (size_t i = 0; i <= kMostHalvings && image.pixels() > 0; ++i, image = image.strided(2)) {
    counts[Rows::pixels(i)] = image.pixels();
  }
  return counts;
}

}  // namespace pintpot
