#include "runtime/cpu_image_ops.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/cpu/convolution.h"

namespace pintpot {
namespace {

Grid grid_of(const Step& step, size_t halvings) { return step.batch.image.grid.strided(size_t{1} << halvings); }

}  // namespace

void run(const op::Pixels& /*op*/, const Step& step) {
  constexpr size_t kRun = 4096;
  const PassImage& image = step.batch.image;
  step.workers.pool.run(ceil_div(step.out[0].rows, kRun), [&](size_t index, size_t worker) {
    const size_t count = 3 * std::min(kRun, step.out[0].rows - index * kRun);
    const std::span values(reinterpret_cast<float*>(step.workers.scratch_of(worker)), count);
    const uint8_t* bytes = image.rgb + 3 * index * kRun;
    for (size_t i = 0; i < count; i += 3) {
      for (size_t c = 0; c < 3; ++c) values[i + c] = (*image.levels)[c][bytes[i + c]];
    }
    cpu::convert(Matrix::of(values), {step.out[0].row(index * kRun), step.out[0].dtype, 1, count});
  });
}

void run(const op::ScalesAndShifts& op, const Step& step) {
  const size_t channels = step.in[0].columns;
  float* scales = step.out[0].row<float>(0);
  for (size_t c = 0; c < channels; ++c) {
    const auto input = [&](size_t index) { return step.in[index].row<float>(0)[c]; };
    const bool normalizes = step.in[1].columns > 0;
    scales[c] = normalizes ? input(1) / std::sqrt(input(3) + op.epsilon) : 1;
    scales[channels + c] = normalizes ? input(0) - input(2) * scales[c] : input(0);
  }
}

void run(const op::ConvolveGrid& op, const Step& step) {
  const cpu::Filters filters{op.window, step.in[0].columns, op.dtype, step.out[1].data};
  step.weights.visit(step.weight, step.workers,
                     [&](std::span<const Panel> panels) { cpu::pack_filters(panels, filters, step.workers); });
  cpu::convolve_grid(step.in[0], grid_of(step, op.halvings), filters, {step.in[1], step.in[2], op.rectifies},
                     step.out[0], step.workers);
}

void run(const op::MaxPool& op, const Step& step) {
  cpu::max_pool(step.in[0], grid_of(step, op.halvings), op.window, step.out[0], step.workers);
}

void run(const op::GridSinusoids& op, const Step& step) {
  const Grid grid = grid_of(step, op.halvings);
  const size_t half = step.out[0].columns / 2;
  const auto write_waves = [&](size_t index, size_t count, float* to) {
    const float turn = (index + 1.0F) / (count + 1e-6F) * 2 * std::numbers::pi_v<float>;
    for (size_t i = 0; i < half; ++i) {
      const float angle = turn / std::pow(op.temperature, static_cast<float>(i - i % 2) / half);
      to[i] = i % 2 == 0 ? std::sin(angle) : std::cos(angle);
    }
  };
  const auto at = [&](size_t y, size_t x) { return step.out[0].row<float>(y * grid.width + x); };
  for (size_t y = 0; y < grid.height; ++y) {
    write_waves(y, grid.height, at(y, 0));
    for (size_t x = 1; x < grid.width; ++x) std::copy_n(at(y, 0), half, at(y, x));
  }
  for (size_t x = 0; x < grid.width; ++x) {
    write_waves(x, grid.width, at(0, x) + half);
    for (size_t y = 1; y < grid.height; ++y) std::copy_n(at(0, x) + half, half, at(y, x) + half);
  }
}

}  // namespace pintpot
