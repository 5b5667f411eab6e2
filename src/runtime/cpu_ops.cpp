#include "runtime/cpu_ops.h"

#include <cmath>

#include "backends/cpu/matmul.h"
#include "backends/cpu/rowwise.h"

namespace pintpot {
namespace {

/// Shares the result's rows among the threads, and calls `kernel` with the same rows of each of `matrices`.
template <class Kernel, class... Matrices>
void over_rows(const Step& step, const Kernel& kernel, const Matrices&... matrices) {
  constexpr size_t kSmallestShare = 8192;
  step.workers.pool.run_ranges(step.result.rows, kSmallestShare / step.result.columns,
                               [&](size_t begin, size_t end) { kernel(matrices.slice_rows(begin, end - begin)...); });
}

template <class Use>
void with_vector(const Step& step, const Use& use) {
  step.weights.visit(step.weight, [&](size_t, std::span<const Matrix> panels) { use(panels.front()); });
}

void run(const op::Embed& /*op*/, const Step& step) {
  step.workers.pool.run(step.result.rows, [&](size_t row, size_t worker) {
    step.weights.copy_row(step.weight, step.batch.tokens[row], step.result.slice_rows(row, 1),
                          {step.workers.scratch_of(worker), cpu::kMinScratchBytes});
  });
}

void run(const op::RmsNorm& op, const Step& step) {
  with_vector(step, [&](const Matrix& gain) {
    over_rows(
        step, [&](const Matrix& x, const Matrix& y) { cpu::rms_norm(x, gain, op.epsilon, y); }, step.inputs[0],
        step.result);
  });
}

void run(const op::Linear& /*op*/, const Step& step) {
  step.weights.visit(step.weight, [&](size_t first, std::span<const Matrix> panels) {
    size_t count = 0;
    for (const Matrix& panel : panels) count += panel.rows;
    cpu::multiply(step.inputs[0], panels, step.result.slice_columns(first, count), step.workers);
  });
}

void run(const op::TargetLogProbability& /*op*/, const Step& step) {
  static_assert(op::TargetLogProbability::kTraits.panel_grain % cpu::LogProbability::kBlock == 0);
  std::vector<cpu::LogProbability> sums(step.result.rows);
  step.weights.visit(step.weight, [&](size_t column, std::span<const Matrix> panels) {
    for (const Matrix& panel : panels) {
      for (size_t first = 0; first < panel.rows; first += step.workspace.columns) {
        const Matrix part = panel.slice_rows(first, std::min(step.workspace.columns, panel.rows - first));
        const Matrix logits = step.workspace.slice_columns(0, part.rows);
        cpu::multiply(step.inputs[0], {&part, 1}, logits, step.workers);
        step.workers.pool.run_ranges(sums.size(), 4, [&](size_t begin, size_t end) {
          for (size_t r = begin; r < end; ++r)
            sums[r].absorb({logits.row<float>(r), part.rows}, column, step.batch.targets[r]);
        });
        column += part.rows;
      }
    }
  });
  for (size_t r = 0; r < sums.size(); ++r) *step.result.row<float>(r) = sums[r].value();
}

void add(const Step& step, const Matrix& addend, float scale) {
  over_rows(
      step, [&](const Matrix& a, const Matrix& b, const Matrix& y) { cpu::add(a, b, scale, y); }, step.inputs[0],
      addend, step.result);
}

void run(const op::AddBias& /*op*/, const Step& step) {
  with_vector(step, [&](Matrix bias) {
    bias.stride = 0;
    add(step, bias, 1);
  });
}

void run(const op::Add& op, const Step& step) { add(step, step.inputs[1], op.scale); }

void run(const op::SwiGlu& /*op*/, const Step& step) {
  over_rows(step, cpu::swiglu, step.inputs[0], step.inputs[1], step.result);
}

void run(const op::RotaryAngles& op, const Step& step) {
  const size_t half = op.frequencies.size();
  for (const Segment& segment : step.batch.segments) {
    for (size_t i = 0; i < segment.rows; ++i) {
      auto* out = step.result.row<float>(segment.first_row + i);
      for (size_t pair = 0; pair < half; ++pair) {
        const float angle = static_cast<float>(segment.first_position + i) * op.frequencies[pair];
        out[pair] = std::cos(angle) * op.scale;
        out[half + pair] = std::sin(angle) * op.scale;
      }
    }
  }
}

void run(const op::Rotate& /*op*/, const Step& step) {
  over_rows(step, cpu::rotate, step.inputs[0], step.inputs[1], step.result);
}

void run(const op::Attention& op, const Step& step) {
  step.pages.visit(op.layer, op.shape, step.batch.segments, [&](std::span<const cpu::AttentionSpan> spans) {
    cpu::store_keys_and_values(op.shape, step.inputs[1], step.inputs[2], spans, step.workers);
    cpu::attend(op.shape, step.inputs[0], spans, step.workspace, step.result, step.workers);
  });
}

void run(const op::SelectOutputs& /*op*/, const Step& step) {
  for (size_t r = 0; r < step.result.rows; ++r) {
    cpu::convert(step.inputs[0].slice_rows(step.batch.output_rows[r], 1), step.result.slice_rows(r, 1));
  }
}

void run(const op::Convert& /*op*/, const Step& step) { over_rows(step, cpu::convert, step.inputs[0], step.result); }

}  // namespace

void run_on_cpu(const Op& op, const Step& step) {
  std::visit([&](const auto& particular) { run(particular, step); }, op);
}

}  // namespace pintpot
