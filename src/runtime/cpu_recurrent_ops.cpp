#include "runtime/cpu_recurrent_ops.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace pintpot {

void run(const op::Convolve& op, const Step& step) {
  step.weights.visit(step.weight, step.workers, [&](std::span<const Panel> panels) {
    step.pages.states().visit(op.layer, step.tokens().segments, [&](size_t first, size_t rows, const Carry& carry) {
      cpu::convolve(panels.front().plain(), step.in[0].slice_rows(first, rows), step.out[0].slice_rows(first, rows),
                    carry, op.backwards, step.workers);
    });
  });
}

void run(const op::LogDecay& op, const Step& step) {
  std::vector<float> rates(step.out[0].columns);
  step.weights.visit(step.weight, step.workers,
                     [&](std::span<const Panel> panels) { cpu::convert(panels.front().plain(), Matrix::of(rates)); });
  for (float& rate : rates) rate = std::exp(rate);
  step.workers.pool.run_ranges(step.out[0].rows, 16, [&](size_t begin, size_t end) {
    for (size_t row = begin; row < end; ++row) {
      for (size_t i = 0; i < rates.size(); ++i) {
        const float x = step.in[0].row<float>(row)[i];
        step.out[0].row<float>(row)[i] =
            -rates[i] *
            (op.gives_slope ? 1 / (1 + std::exp(-x)) : std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))));
      }
    }
  });
}

void run(const op::DeltaRule& op, const Step& step) {
  const DeltaInputs inputs{step.in[0], step.in[1], step.in[2], step.in[3]};
  step.pages.states().visit(op.layer, step.tokens().segments, [&](size_t first, size_t rows, const Carry& carry) {
    cpu::run_delta_rule(op.shape, inputs.slice_rows(first, rows), step.out[0].slice_rows(first, rows), carry,
                        step.workers);
  });
}

}  // namespace pintpot
