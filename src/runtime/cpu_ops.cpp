#include "runtime/cpu_ops.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "backends/cpu/matmul.h"
#include "backends/cpu/rowwise.h"
#include "runtime/cpu_experts.h"
#include "runtime/cpu_image_ops.h"
#include "runtime/cpu_recurrent_ops.h"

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
  step.weights.visit(step.weight, step.workers, [&](std::span<const Panel> panels) { use(panels.front().plain()); });
}

const Segment& segment_of(const Step& step, size_t row) {
  return *std::prev(std::ranges::upper_bound(step.rows.segments, row, {}, &Segment::first_row));
}

size_t position_of(const Step& step, size_t row) {
  const Segment& segment = segment_of(step, row);
  return segment.first_position + row - segment.first_row;
}

void look_up(const Step& step, FunctionRef<size_t(size_t row)> index_of) {
  step.workers.pool.run(step.result.rows, [&](size_t row, size_t worker) {
    step.weights.copy_row(step.weight, index_of(row), step.result.slice_rows(row, 1),
                          {step.workers.scratch_of(worker), kMinScratchBytes});
  });
}

void run(const op::Embed& /*op*/, const Step& step) {
  const Matrix& ids = step.inputs[0];
  look_up(step, [&](size_t row) { return ids.columns > 0 ? *ids.row<int32_t>(row) : step.rows.tokens[row]; });
}

void run(const op::Load& /*op*/, const Step& step) { over_rows(step, cpu::convert, step.inputs[0], step.result); }

void run(const op::EmbedPositions& op, const Step& step) {
  look_up(step, [&](size_t row) { return position_of(step, row) + op.offset; });
}

void run(const op::Vector& /*op*/, const Step& step) {
  with_vector(step, [&](const Matrix& values) { cpu::convert(values, step.result); });
}

void run(const op::Columns& /*op*/, const Step& /*step*/) {}

void run(const op::PickColumns& op, const Step& step) {
  const auto kernel = [&](const Matrix& x, const Matrix& y) {
    for (size_t r = 0; r < y.rows; ++r) {
      if (op.backwards) std::fill_n(y.row<float>(r), y.columns, 0.0F);
      size_t packed = 0;
      for (const auto [first, count] : op.runs) {
        std::copy_n(x.row<float>(r) + (op.backwards ? packed : first), count,
                    y.row<float>(r) + (op.backwards ? first : packed));
        packed += count;
      }
    }
  };
  over_rows(step, kernel, step.inputs[0], step.result);
}

void run(const op::Normalize& op, const Step& step) {
  with_vector(step, [&](const Matrix& gain) {
    const auto kernel = [&](const Matrix& x, const Matrix& y) { cpu::normalize(op, x, gain, y); };
    over_rows(step, kernel, step.inputs[0], step.result);
  });
}

void run(const op::NormalizeToUnit& op, const Step& step) {
  over_rows(step, [&](const Matrix& x, const Matrix& y) { cpu::normalize(op, x, {}, y); }, step.inputs[0], step.result);
}

void run(const op::Linear& op, const Step& step) {
  Matrix x;
  step.weights.visit(step.weight, step.workers, [&](std::span<const Panel> panels) {
    const Panel& first = panels.front();
    if (x.data == nullptr) x = cpu::stage_inputs(step.inputs[0], first, op.int8, step.workspace, step.workers);

    const size_t count = panels.back().first_row + panels.back().rows - first.first_row;
    cpu::multiply(x, panels, step.result.slice_columns(first.first_row, count), step.workers);
  });
}

void run(const op::TargetLogProbability& op, const Step& step) {
  static_assert(op::TargetLogProbability::kTraits.panel_grain % cpu::LogProbability::kBlock == 0);
  std::vector<cpu::LogProbability> sums(step.result.rows);
  step.weights.visit(step.weight, step.workers, [&](std::span<const Panel> panels) {
    size_t column = panels.front().first_row;
    for (const Panel& panel : panels) {
      for (size_t first = 0; first < panel.rows; first += step.workspace.columns) {
        const Panel part = panel.slice_rows(first, std::min(step.workspace.columns, panel.rows - first));
        const Matrix logits = step.workspace.slice_columns(0, part.rows);
        cpu::multiply(step.inputs[0], part, logits, step.workers);
        step.workers.pool.run_ranges(sums.size(), 4, [&](size_t begin, size_t end) {
          for (size_t r = begin; r < end; ++r) {
            const Matrix row = logits.slice_rows(r, 1);
            if (step.inputs[1].columns > 0) cpu::add(row, step.inputs[1].slice_columns(column, part.rows), 1, row);
            if (op.soft_cap != 0) cpu::soft_cap(op.soft_cap, row, row);
            sums[r].absorb({row.row<float>(0), part.rows}, column, step.batch.targets[r]);
          }
        });
        column += part.rows;
      }
    }
  });
  for (size_t r = 0; r < sums.size(); ++r) *step.result.row<float>(r) = sums[r].value();
}

void run(const op::PickLogProbability& /*op*/, const Step& step) {
  step.workers.pool.run(step.result.rows, [&](size_t row, size_t) {
    cpu::LogProbability sum;
    sum.absorb({step.inputs[0].row<float>(row), step.inputs[0].columns}, 0, step.batch.targets[row]);
    *step.result.row<float>(row) = sum.value();
  });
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

void run(const op::Scale& op, const Step& step) {
  over_rows(step, [&](const Matrix& x, const Matrix& y) { cpu::scale(x, op.factor, y); }, step.inputs[0], step.result);
}

void run(const op::Gain& /*op*/, const Step& step) {
  with_vector(step, [&](const Matrix& gains) {
    if (gains.columns == 1) {
      op::Scale scale{};
      cpu::convert(gains, Matrix::of({&scale.factor, 1}));
      return run(scale, step);
    }
    over_rows(
        step, [&](const Matrix& x, const Matrix& y) { cpu::scale_columns(x, gains, y); }, step.inputs[0], step.result);
  });
}

void run(const op::Add& op, const Step& step) { add(step, step.inputs[1], op.scale); }

void run(const op::SoftCap& op, const Step& step) {
  over_rows(step, std::bind_front(cpu::soft_cap, op.cap), step.inputs[0], step.result);
}

void run(const op::Activate& op, const Step& step) {
  over_rows(step, std::bind_front(cpu::activate, op.activation), step.inputs[0], step.inputs[1], step.result);
}

void run(const op::Sinusoids& op, const Step& step) {
  const size_t half = op.frequencies.size();
  step.workers.pool.run(step.result.rows, [&](size_t row, size_t) {
    float* cosines = step.result.row<float>(row) + (op.sines_first ? half : 0);
    float* sines = step.result.row<float>(row) + (op.sines_first ? 0 : half);
    const auto position = static_cast<float>(op.first_position + position_of(step, row));
    const float grown = 1 + op.growth.rate * std::log1p(std::floor(position / op.growth.span));
    const float scale = step.rows.tokens[row] == op.blank_token ? 0 : op.scale * grown;
    for (size_t i = 0; i < half; ++i) {
      const float angle = position * op.frequencies[i];
      cosines[i] = std::cos(angle) * scale;
      sines[i] = std::sin(angle) * scale;
    }
  });
}

void run(const op::RelativeBias& op, const Step& step) {
  with_vector(step, [&](const Matrix& table) {
    std::vector<float> biases(table.columns);
    for (size_t i = 0; i < op.buckets.size(); ++i) {
      if (i == 0 || op.buckets[i] != op.buckets[i - 1]) {
        cpu::convert(table.slice_rows(op.buckets[i], 1), Matrix::of(biases));
      }
      for (size_t head = 0; head < biases.size(); ++head) {
        step.result.row<float>(0)[head * op.buckets.size() + i] = biases[head];
      }
    }
  });
}

void run(const op::Rope& op, const Step& step) {
  over_rows(step, std::bind_front(cpu::rotate, op), step.inputs[0], step.inputs[1], step.result);
}

void run(const op::Attention& op, const Step& step) {
  using enum op::Attention::Role;
  const auto& in = step.inputs;
  visit_pages(op, step, [&](std::span<const AttentionSpan> spans) {
    if (op.role == kWriteSource) {
      return cpu::store_keys_and_values(op.shape, in[0], in[1], spans, step.workers);
    }
    if (op.role == kCausal) cpu::store_keys_and_values(op.shape, in[1], in[2], spans, step.workers);
    cpu::attend(op.shape, in[0], in[op.role == kCausal ? 3 : 1], spans, step.workspace, step.result, step.workers,
                step.dropout);
  });
}

void run(const op::Route& op, const Step& step) {
  over_rows(step, std::bind_front(cpu::route, op), step.inputs[0], step.result);
}

void run(const op::Experts& op, const Step& step) {
  mix_experts({op, *step.weights.experts(), step.workers, step.inputs[1], step.workspace}, step.inputs[0], step.result);
}

void run(const op::GateRows& /*op*/, const Step& step) {
  over_rows(step, cpu::gate_rows, step.inputs[0], step.inputs[1], step.result);
}

void run(const op::SelectAdapter& op, const Step& step) {
  step.workers.pool.run_ranges(step.result.rows, 16, [&](size_t begin, size_t end) {
    for (size_t r = begin; r < end; ++r) {
      const Matrix& from = step.inputs[adapter_id_of(step, r) == op.adapter_id ? 1 : 0];
      if (from.data != step.result.data) cpu::convert(from.slice_rows(r, 1), step.result.slice_rows(r, 1));
    }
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

void visit_pages(const op::Attention& op, const Step& step, FunctionRef<void(std::span<const AttentionSpan>)> use) {
  using enum op::Attention::Role;
  if (op.role != kReadOwn) {
    return step.pages.visit(op.layer, op.shape, op.role == kReadSource ? step.rows.source_views : step.rows.segments,
                            use);
  }
  std::vector<Segment> own_views = step.rows.segments;
  for (Segment& view : own_views) view.source_length = view.rows;
  step.pages.visit(op.layer, op.shape, own_views, use);
}

uint32_t adapter_id_of(const Step& step, size_t row) {
  const bool has_only_outputs = step.result.rows < step.rows.tokens.size();
  return segment_of(step, has_only_outputs ? step.batch.output_rows[row] : row).adapter_id;
}

}  // namespace pintpot
