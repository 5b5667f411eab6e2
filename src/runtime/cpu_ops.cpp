#include "runtime/cpu_ops.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "backends/cpu/decode.h"
#include "backends/cpu/matmul.h"
#include "backends/cpu/rowwise.h"
#include "backends/cpu/training/attention_gradient.h"
#include "backends/cpu/training/delta_gradient.h"
#include "backends/cpu/training/int8_matmul_backward.h"
#include "backends/cpu/training/matmul_backward.h"
#include "backends/cpu/training/rowwise_gradients.h"
#include "runtime/cpu_experts.h"
#include "runtime/cpu_image_ops.h"
#include "runtime/cpu_recurrent_ops.h"
#include "runtime/memory/parameter_store.h"

namespace pintpot {
namespace {

/// Shares the result's rows among the threads, and calls `kernel` with the same rows of each of `matrices`.
template <class Kernel, class... Matrices>
void over_rows(const Step& step, const Kernel& kernel, const Matrices&... matrices) {
  constexpr size_t kSmallestShare = 8192;
  step.workers.pool.run_ranges(step.out[0].rows, kSmallestShare / step.out[0].columns,
                               [&](size_t begin, size_t end) { kernel(matrices.slice_rows(begin, end - begin)...); });
}

template <class Use>
void with_vector(const Step& step, const Use& use) {
  step.weights.visit(step.weight, step.workers, [&](std::span<const Panel> panels) { use(panels.front().plain()); });
}

const Segment& segment_of(const Step& step, size_t row) {
  return *std::prev(std::ranges::upper_bound(step.tokens().segments, row, {}, &Segment::first_row));
}

size_t position_of(const Step& step, size_t row) {
  const Segment& segment = segment_of(step, row);
  return segment.first_position + row - segment.first_row;
}

void look_up(const Step& step, FunctionRef<size_t(size_t row)> index_of) {
  step.workers.pool.run(step.out[0].rows, [&](size_t row, size_t worker) {
    step.weights.copy_row(step.weight, index_of(row), step.out[0].slice_rows(row, 1),
                          {step.workers.scratch_of(worker), kMinScratchBytes});
  });
}

void run(const op::Embed& /*op*/, const Step& step) {
  const Matrix& ids = step.in[0];
  look_up(step, [&](size_t row) { return ids.columns > 0 ? *ids.row<int32_t>(row) : step.tokens().tokens[row]; });
}

void run(const op::Load& /*op*/, const Step& step) { over_rows(step, cpu::convert, step.in[0], step.out[0]); }

void run(const op::EmbedPositions& op, const Step& step) {
  look_up(step, [&](size_t row) { return position_of(step, row) + op.offset; });
}

void run(const op::Vector& /*op*/, const Step& step) {
  with_vector(step, [&](const Matrix& values) { cpu::convert(values, step.out[0]); });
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
  over_rows(step, kernel, step.in[0], step.out[0]);
}

void run(const op::Normalize& op, const Step& step) {
  with_vector(step, [&](const Matrix& gain) {
    const auto kernel = [&](const Matrix& x, const Matrix& y) { cpu::normalize(op, x, gain, y); };
    over_rows(step, kernel, step.in[0], step.out[0]);
  });
}

void run(const op::NormalizeToUnit& op, const Step& step) {
  over_rows(step, [&](const Matrix& x, const Matrix& y) { cpu::normalize(op, x, {}, y); }, step.in[0], step.out[0]);
}

void run(const op::Linear& op, const Step& step) {
  Matrix x;
  step.weights.visit(step.weight, step.workers, [&](std::span<const Panel> panels) {
    const Panel& first = panels.front();
    if (x.data == nullptr) x = cpu::stage_inputs(step.in[0], first, op.int8, step.out[1], step.workers);

    const size_t count = panels.back().first_row + panels.back().rows - first.first_row;
    cpu::multiply(x, panels, step.out[0].slice_columns(first.first_row, count), step.workers);
  });
}

void run(const op::TargetLogProbability& op, const Step& step) {
  static_assert(op::TargetLogProbability::kTraits.panel_grain % cpu::LogProbability::kBlock == 0);
  std::vector<cpu::LogProbability> sums(step.out[0].rows);
  step.weights.visit(step.weight, step.workers, [&](std::span<const Panel> panels) {
    size_t column = panels.front().first_row;
    for (const Panel& panel : panels) {
      for (size_t first = 0; first < panel.rows; first += step.out[1].columns) {
        const Panel part = panel.slice_rows(first, std::min(step.out[1].columns, panel.rows - first));
        const Matrix logits = step.out[1].slice_columns(0, part.rows);
        cpu::multiply(step.in[0], part, logits, step.workers);
        step.workers.pool.run_ranges(sums.size(), 4, [&](size_t begin, size_t end) {
          for (size_t r = begin; r < end; ++r) {
            const Matrix row = logits.slice_rows(r, 1);
            if (step.in[1].columns > 0) cpu::add(row, step.in[1].slice_columns(column, part.rows), 1, row);
            if (op.soft_cap != 0) cpu::soft_cap(op.soft_cap, row, row);
            sums[r].absorb({row.row<float>(0), part.rows}, column, step.batch.targets[r]);
          }
        });
        column += part.rows;
      }
    }
  });
  for (size_t r = 0; r < sums.size(); ++r) *step.out[0].row<float>(r) = sums[r].value();
}

void run(const op::PickLogProbability& /*op*/, const Step& step) {
  step.workers.pool.run(step.out[0].rows, [&](size_t row, size_t) {
    cpu::LogProbability sum;
    sum.absorb({step.in[0].row<float>(row), step.in[0].columns}, 0, step.batch.targets[row]);
    *step.out[0].row<float>(row) = sum.value();
  });
}

void add(const Step& step, const Matrix& addend, float scale) {
  over_rows(
      step, [&](const Matrix& a, const Matrix& b, const Matrix& y) { cpu::add(a, b, scale, y); }, step.in[0], addend,
      step.out[0]);
}

void run(const op::AddBias& /*op*/, const Step& step) {
  with_vector(step, [&](Matrix bias) {
    bias.stride = 0;
    add(step, bias, 1);
  });
}

void run(const op::Scale& op, const Step& step) {
  over_rows(step, [&](const Matrix& x, const Matrix& y) { cpu::scale(x, op.factor, y); }, step.in[0], step.out[0]);
}

void run(const op::Gain& /*op*/, const Step& step) {
  with_vector(step, [&](const Matrix& gains) {
    if (gains.columns == 1) {
      op::Scale scale{};
      cpu::convert(gains, Matrix::of({&scale.factor, 1}));
      return run(scale, step);
    }
    over_rows(
        step, [&](const Matrix& x, const Matrix& y) { cpu::scale_columns(x, gains, y); }, step.in[0], step.out[0]);
  });
}

void run(const op::Add& op, const Step& step) { add(step, step.in[1], op.scale); }

void run(const op::SoftCap& op, const Step& step) {
  over_rows(step, std::bind_front(cpu::soft_cap, op.cap), step.in[0], step.out[0]);
}

void run(const op::Activate& op, const Step& step) {
  over_rows(step, std::bind_front(cpu::activate, op.activation), step.in[0], step.in[1], step.out[0]);
}

void run(const op::Sinusoids& op, const Step& step) {
  const size_t half = op.frequencies.size();
  step.workers.pool.run(step.out[0].rows, [&](size_t row, size_t) {
    float* cosines = step.out[0].row<float>(row) + (op.sines_first ? half : 0);
    float* sines = step.out[0].row<float>(row) + (op.sines_first ? 0 : half);
    const auto position = static_cast<float>(op.first_position + position_of(step, row));
    const float grown = 1 + op.growth.rate * std::log1p(std::floor(position / op.growth.span));
    const float scale = step.tokens().tokens[row] == op.blank_token ? 0 : op.scale * grown;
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
        step.out[0].row<float>(0)[head * op.buckets.size() + i] = biases[head];
      }
    }
  });
}

void run(const op::Rope& op, const Step& step) {
  over_rows(step, std::bind_front(cpu::rotate, op), step.in[0], step.in[1], step.out[0]);
}

void run(const op::Attention& op, const Step& step) {
  using enum op::Attention::Role;
  const auto& in = step.in;
  visit_pages(op, step, [&](std::span<const AttentionSpan> spans) {
    if (op.role == kWriteSource) {
      return cpu::store_keys_and_values(op.shape, in[0], in[1], spans, step.workers);
    }
    if (op.role == kCausal) cpu::store_keys_and_values(op.shape, in[1], in[2], spans, step.workers);
    cpu::attend(op.shape, in[0], in[op.role == kCausal ? 3 : 1], spans, step.out[1], step.out[0], step.workers,
                step.dropout);
  });
}

void run(const op::Route& op, const Step& step) {
  over_rows(step, std::bind_front(cpu::route, op), step.in[0], step.out[0]);
}

void run(const op::Experts& op, const Step& step) {
  mix_experts({op, *step.weights.experts(), step.workers, step.in[1], step.out[1]}, step.in[0], step.out[0]);
}

void run(const op::GateRows& /*op*/, const Step& step) {
  over_rows(step, cpu::gate_rows, step.in[0], step.in[1], step.out[0]);
}

void run(const op::SelectAdapter& op, const Step& step) {
  step.workers.pool.run_ranges(step.out[0].rows, 16, [&](size_t begin, size_t end) {
    for (size_t r = begin; r < end; ++r) {
      const Matrix& from = step.in[adapter_id_of(step, r) == op.adapter_id ? 1 : 0];
      if (from.data != step.out[0].data) cpu::convert(from.slice_rows(r, 1), step.out[0].slice_rows(r, 1));
    }
  });
}

void run(const op::SelectOutputs& /*op*/, const Step& step) {
  for (size_t r = 0; r < step.out[0].rows; ++r) {
    cpu::convert(step.in[0].slice_rows(step.batch.output_rows[r], 1), step.out[0].slice_rows(r, 1));
  }
}

void run(const op::Convert& /*op*/, const Step& step) { over_rows(step, cpu::convert, step.in[0], step.out[0]); }

std::vector<uint32_t> pairs_of(const Step& step) {
  std::vector<uint32_t> pairs;
  for (size_t i = 0; i + 1 < step.example_starts.size(); ++i) {
    for (size_t row = step.example_starts[i]; row < step.example_starts[i + 1]; ++row) pairs.push_back(row);
    if (pairs.size() % 2 != 0) pairs.push_back(cpu::kNoRow);
  }
  return pairs;
}

void over_ranges(const Step& step, const Matrix& widest, FunctionRef<void(size_t begin, size_t end)> task) {
  constexpr size_t kSmallestShare = 8192;
  step.workers.pool.run_ranges(widest.rows, kSmallestShare / widest.columns, task);
}

/// For ops that add to only a part of the prior.
void start_from_prior(const Step& step) {
  if (step.in[0].columns == 0) return over_rows(step, clear, step.out[0]);
  if (step.in[0].data != step.out[0].data) over_rows(step, cpu::convert, step.in[0], step.out[0]);
}

void run(const op::Combine& op, const Step& step) {
  over_ranges(step, step.out[0], [&](size_t begin, size_t end) {
    const auto rows = [&](const Matrix& all) { return all.slice_rows(begin, end - begin); };
    cpu::combine(rows(step.in[0]), rows(step.in[1]), rows(step.in[2]), op.factor, step.dropout.from_row(begin),
                 rows(step.out[0]));
  });
}

void run(const op::TakeColumns& op, const Step& step) {
  over_rows(step, cpu::convert, step.in[0].slice_columns(op.first, step.out[0].columns), step.out[0]);
}

void add_to(const Matrix& addend, const Matrix& sums) { cpu::add(sums, addend, 1, sums); }

void run(const op::AddToColumns& op, const Step& step) {
  start_from_prior(step);
  over_rows(step, add_to, step.in[1], step.out[0].slice_columns(op.first, step.in[1].columns));
}

void run(const op::AddToOutputRows& /*op*/, const Step& step) {
  start_from_prior(step);
  for (size_t r = 0; r < step.in[1].rows; ++r) {
    add_to(step.in[1].slice_rows(r, 1), step.out[0].slice_rows(step.batch.output_rows[r], 1));
  }
}

void run(const op::MatmulBackward& /*op*/, const Step& step) {
  step.weights.visit(step.weight, step.workers, [&](std::span<const Panel> panels) {
    const size_t first = panels.front().first_row;
    const Matrix dy = step.in[1].slice_columns(first, panels.back().first_row + panels.back().rows - first);
    if (step.out[1].columns > 0) {
      return cpu::matmul_backward_int8(dy, panels, step.in[0], step.out[0], step.out[1], step.workers);
    }
    cpu::matmul_backward(dy, panels, step.in[0], step.out[0], step.workers);
  });
}

void run(const op::LoraDown& op, const Step& step) {
  cpu::project(step.in[0], step.in[1], op.scale, step.out[0], step.workers);
}

void run(const op::LoraUp& /*op*/, const Step& step) {
  const Panel factor(step.in[2]);
  cpu::matmul_backward(step.in[1], {&factor, 1}, step.in[0], step.out[0], step.workers);
}

void run(const op::AddOuterProducts& /*op*/, const Step& step) {
  const auto add = [&](size_t first, const Matrix& sums) {
    cpu::add_outer_products(step.in[0].slice_columns(first, sums.rows), step.in[1], pairs_of(step), sums, step.workers);
  };
  if (step.out[0].columns > 0) return add(0, step.out[0]);
  step.parameters->change_gradient(step.weight, add);
}

void run(const op::GatherColumns& op, const Step& step) {
  for (size_t r = 0; r < step.out[0].rows; ++r) {
    for (size_t rank = 0; rank < step.in[0].rows; ++rank) {
      step.out[0].row<float>(r)[rank] = op.scale * step.in[0].row<float>(rank)[step.tokens().tokens[r]];
    }
  }
}

void run(const op::AddToTokenColumns& op, const Step& step) {
  for (size_t r = 0; r < step.in[0].rows; ++r) {
    const int32_t token = step.tokens().tokens[r];
    for (size_t rank = 0; rank < step.out[0].rows && token != op.padding_token; ++rank) {
      step.out[0].row<float>(rank)[token] += step.in[0].row<float>(r)[rank];
    }
  }
}

void run(const op::MatchTokens& op, const Step& step) {
  for (size_t r = 0; r < step.out[0].rows; ++r) {
    const int32_t token = step.tokens().tokens[r];
    std::ranges::transform(op.tokens, step.out[0].row<float>(r), [&](int32_t own) { return own == token ? 1.0F : 0; });
  }
}

void run(const op::AddToTableRows& op, const Step& step) {
  const PackedTokens& packed = step.tokens();
  for (const Segment& segment : packed.segments) {
    for (size_t position = 0; position < segment.rows; ++position) {
      const size_t row = segment.first_row + position;
      if (packed.tokens[row] == op.padding_token) continue;
      step.parameters->change_gradient(
          step.weight, op.position_offset ? position + *op.position_offset : packed.tokens[row], 1,
          [&](size_t, const Matrix& sums) { add_to(step.in[0].slice_rows(row, 1), sums); });
    }
  }
}

void run(const op::AddColumnSums& /*op*/, const Step& step) {
  step.parameters->change_gradient(step.weight, [&](size_t, const Matrix& sums) {
    cpu::add_column_sums(step.in[0], step.in[1], {sums.row<float>(0), sums.columns});
  });
}

void normalize_backward(const Norm& op, const Step& step, bool has_gain) {
  const auto with_gain = [&](const Matrix& gain) {
    const auto kernel = [&](const Matrix& prior, const Matrix& dy, const Matrix& x, const Matrix& dx) {
      cpu::normalize_backward(op, prior, dy, x, gain, dx);
    };
    over_rows(step, kernel, step.in[0], step.in[1], step.in[2], step.out[0]);
  };
  if (!has_gain) return with_gain({});
  step.weights.visit(step.weight, step.workers,
                     [&](std::span<const Panel> panels) { with_gain(panels.front().plain()); });
}

void run(const op::ActivateWithSlopes& op, const Step& step) {
  over_rows(step, std::bind_front(cpu::activate_with_slopes, op.activation), step.in[0], step.in[1], step.out[0],
            step.out[1], step.out[2]);
}

void run(const op::SoftCapBackward& op, const Step& step) {
  over_rows(step, std::bind_front(cpu::soft_cap_backward, op.cap), step.in[0], step.in[1], step.in[2], step.out[0]);
}

void run(const op::AttentionLogsumexp& op, const Step& step) {
  over_rows(step, std::bind_front(cpu::attention_logsumexp, op.shape), step.in[0], step.out[0]);
}

void run(const op::AttentionBackward& op, const Step& step) {
  with_attention_gradient(op, step,
                          [&](const AttentionGradient& task) { cpu::attention_backward(task, step.workers); });
}

void run(const op::SumGroups& op, const Step& step) {
  over_rows(step, std::bind_front(cpu::sum_groups, op.shape), step.in[0], step.out[0]);
}

void run(const op::RouteBackward& op, const Step& step) {
  over_rows(step, std::bind_front(cpu::route_backward, op), step.in[0], step.in[1], step.in[2], step.in[3],
            step.out[0]);
}

void run(const op::ExpertsWithGates& experts, const Step& step) {
  mix_experts({experts.op, *step.weights.experts(), step.workers, step.in[1], step.out[1], step.out[2]}, step.in[0],
              step.out[0]);
}

void run(const op::ExpertsBackward& experts, const Step& step) {
  start_from_prior(step);
  mix_experts_backward({experts.op, *step.weights.experts(), step.workers, step.in[2], step.out[2], step.in[3]},
                       step.in[1], step.out[0], step.out[1]);
}

void run(const op::GateRowsBackward& /*op*/, const Step& step) {
  over_rows(step, cpu::gate_rows_backward, step.in[0], step.in[1], step.in[2], step.in[3], step.out[0]);
}

void run(const op::DeltaRuleBackward& op, const Step& step) {
  const DeltaInputs inputs{step.in[0], step.in[1], step.in[2], step.in[3]};
  const DeltaInputs gradients{step.out[0], step.out[1], step.out[2], step.out[3]};
  for (const Segment& segment : step.tokens().segments) {
    const auto own = [&](const auto& all) { return all.slice_rows(segment.first_row, segment.rows); };
    cpu::delta_rule_backward(op.shape, own(inputs), own(step.in[4]), own(gradients), own(step.out[4]), step.workers);
  }
}

/// Shows runs of the head's rows, each with its logits: x * transpose(run), plus the bias, plus the third input
/// for the op's tokens, and under the cap.
void over_logits(const Step& step, const Matrix& room, const op::CrossEntropy& op,
                 FunctionRef<void(const Panel& run, const Matrix& logits)> use) {
  const float cap = op.soft_cap;
  const Matrix& bias = step.in[1];
  step.weights.visit(step.weight, step.workers, [&](std::span<const Panel> panels) {
    for (const Panel& panel : panels) {
      for (size_t first = 0; first < panel.rows; first += room.columns) {
        const Panel run = panel.slice_rows(first, std::min(room.columns, panel.rows - first));
        const Matrix logits = room.slice_columns(0, run.rows);
        cpu::multiply(step.in[0], run, logits, step.workers);
        over_tokens_among(op.tokens, run.first_row, run.rows, [&](size_t index, size_t column) {
          add_to(step.in[2].slice_columns(index, 1), logits.slice_columns(column, 1));
        });
        if (bias.columns > 0 || cap != 0) {
          over_ranges(step, logits, [&](size_t begin, size_t end) {
            for (size_t r = begin; r < end; ++r) {
              const Matrix row = logits.slice_rows(r, 1);
              if (bias.columns > 0) add_to(bias.slice_columns(run.first_row, run.rows), row);
              if (cap != 0) cpu::soft_cap(cap, row, row);
            }
          });
        }
        use(run, logits);
      }
    }
  });
}

/// d log p / dx is the target's row of the head less the mean of all rows under the softmax.
class CrossEntropyRun {
 public:
  CrossEntropyRun(const Step& step, const op::CrossEntropy& op) : step_(step), op_(op), softmaxes_(step.in[0].rows) {}

  void compute() {
    if (makes_gradient()) over_rows(step_, clear, sums_);
    over_logits(step_, step_.out[1], op_, [&](const Panel& run, const Matrix& logits) {
      over_tokens_among(op_.tokens, run.first_row, run.rows, [&](size_t index, size_t column) {
        if (step_.out[5].columns > 0)
          cpu::convert(logits.slice_columns(column, 1), step_.out[5].slice_columns(index, 1));
      });
      absorb(run, logits);
    });
    over_ranges(step_, step_.in[0], [&](size_t begin, size_t end) {
      for (size_t r = begin; r < end; ++r) finish(r);
    });
  }

 private:
  bool makes_gradient() const { return sums_.columns > 0; }

  /// Rows stop at a block that moves their reference. The sums are brought up to the first such block before they are
  /// scaled, so that this happens at the same point of a row's sum however the head is cut.
  void absorb(const Panel& run, const Matrix& logits) {
    const size_t end = run.first_row + run.rows;
    for (size_t summed = run.first_row; summed < end;) {
      over_ranges(step_, logits, [&](size_t begin, size_t last) {
        for (size_t r = begin; r < last; ++r) absorb_row(r, run, logits.slice_rows(r, 1), summed);
      });
      const size_t ready = std::ranges::min(softmaxes_, {}, &cpu::RunningSoftmax::done).done;
      if (makes_gradient()) {
        const Panel part = run.slice_rows(summed - run.first_row, ready - summed);
        cpu::matmul_backward(weights_.slice_columns(summed - run.first_row, part.rows), {&part, 1}, sums_, sums_,
                             step_.workers);
      }
      summed = ready;
    }
  }

  void absorb_row(size_t r, const Panel& run, const Matrix& logits, size_t summed) {
    cpu::RunningSoftmax& softmax = softmaxes_[r];
    if (softmax.done > summed) return;
    const size_t target = targets_[r];
    const auto go_on = [&] { softmax.absorb(logits, run.first_row, target, cap_, weights_.slice_rows(r, 1)); };
    go_on();
    if (softmax.done == summed) {
      const float shrinkage = softmax.raise_reference(logits, run.first_row);
      if (makes_gradient()) cpu::scale(sums_.slice_rows(r, 1), shrinkage, sums_.slice_rows(r, 1));
      go_on();
    }
    if (makes_gradient() && summed == run.first_row && target - run.first_row < run.rows) {
      cpu::decode(run.slice_rows(target - run.first_row, 1), target_rows_.slice_rows(r, 1));
    }
  }

  void finish(size_t r) const {
    const cpu::RunningSoftmax& softmax = softmaxes_[r];
    step_.out[0].row<float>(r)[0] = softmax.target_logit - softmax.logsumexp();
    step_.out[0].row<float>(r)[1] = softmax.logsumexp();
    if (!makes_gradient()) return;
    const double slope = cap_ == 0 ? 1 : 1 - std::pow(softmax.target_logit / cap_, 2);
    const Matrix sums = sums_.slice_rows(r, 1);
    cpu::scale(sums, -1 / softmax.total(), sums);
    cpu::add(sums, target_rows_.slice_rows(r, 1), slope * softmax.others / softmax.total(), sums);
  }

  const Step& step_;
  const op::CrossEntropy& op_;
  const float cap_ = op_.soft_cap;
  const std::vector<int32_t>& targets_ = step_.batch.targets;
  const Matrix& weights_ = step_.out[2];
  const Matrix& target_rows_ = step_.out[3];
  const Matrix& sums_ = step_.out[4];
  std::vector<cpu::RunningSoftmax> softmaxes_;
};

void run(const op::CrossEntropy& op, const Step& step) { CrossEntropyRun(step, op).compute(); }

void run(const op::TokenLogitsBackward& op, const Step& step) {
  over_ranges(step, step.out[0], [&](size_t begin, size_t end) {
    for (size_t r = begin; r < end; ++r) {
      for (size_t i = 0; i < op.tokens.size(); ++i) {
        const auto cell = [&](const Matrix& all) { return all.slice_rows(r, 1).slice_columns(i, 1); };
        cpu::softmax_backward(cell(step.in[0]), step.batch.targets[r] - op.tokens[i], step.in[2].row<float>(r)[1],
                              *step.in[3].row<float>(r), op.soft_cap, cell(step.out[0]));
      }
    }
  });
}

void run(const op::HeadGradient& op, const Step& step) {
  over_logits(step, step.out[0], {op.soft_cap}, [&](const Panel& run, const Matrix& logits) {
    const Matrix gradients = step.out[1].slice_columns(0, run.rows);
    step.workers.pool.run(logits.rows, [&](size_t r, size_t) {
      cpu::softmax_backward(logits.slice_rows(r, 1), step.batch.targets[r] - run.first_row, step.in[2].row<float>(r)[1],
                            *step.in[3].row<float>(r), op.soft_cap, gradients.slice_rows(r, 1));
    });
    step.parameters->change_gradient(step.weight, run.first_row, run.rows, [&](size_t first, const Matrix& sums) {
      cpu::add_outer_products(gradients.slice_columns(first - run.first_row, sums.rows), step.in[0], pairs_of(step),
                              sums, step.workers);
    });
    if (!op.trains_bias) return;
    step.parameters->change_gradient(step.weight + 1, [&](size_t, const Matrix& sums) {
      cpu::add_column_sums(gradients, {}, {sums.row<float>(0) + run.first_row, run.rows});
    });
  });
}

void run(const op::SoftmaxBackward& /*op*/, const Step& step) {
  step.workers.pool.run(step.out[0].rows, [&](size_t r, size_t) {
    const size_t target = step.batch.targets[r];
    cpu::softmax_backward(step.in[0].slice_rows(r, 1), target,
                          step.in[0].row<float>(r)[target] - *step.in[1].row<float>(r), *step.in[2].row<float>(r), 0,
                          step.out[0].slice_rows(r, 1));
  });
}

void run(const op::NormalizeBackward& op, const Step& step) { normalize_backward(op, step, true); }
void run(const op::NormalizeToUnitBackward& op, const Step& step) { normalize_backward(op, step, false); }

}  // namespace

void over_tokens_among(std::span<const int32_t> tokens, size_t first, size_t count,
                       FunctionRef<void(size_t, size_t)> use) {
  for (size_t index = 0; index < tokens.size(); ++index) {
    if (const size_t column = tokens[index] - first; column < count) use(index, column);
  }
}

void with_attention_gradient(const op::AttentionBackward& op, const Step& step,
                             FunctionRef<void(const AttentionGradient&)> use) {
  const std::vector<Segment>& own = step.tokens().segments;
  const std::vector<Segment>& seen = op.causal ? own : step.batch.sources.segments;
  std::vector<AttentionPair> pairs;
  for (size_t i = 0; i < own.size(); ++i)
    pairs.push_back({own[i].first_row, own[i].rows, seen[i].first_row, seen[i].rows});
  const auto& [dy, queries, keys, values, bias, y, totals] = step.in;
  use({op.shape, op.causal, pairs, step.dropout, queries, keys, values, dy, bias, y, totals, step.out[0], step.out[1],
       step.out[2]});
}

void run_on_cpu(const Op& op, const Step& step) {
  std::visit([&](const auto& particular) { run(particular, step); }, op);
}

void visit_pages(const op::Attention& op, const Step& step, FunctionRef<void(std::span<const AttentionSpan>)> use) {
  using enum op::Attention::Role;
  if (op.role != kReadOwn) {
    return step.pages.visit(op.layer, op.shape,
                            op.role == kReadSource ? step.tokens().source_views : step.tokens().segments, use);
  }
  std::vector<Segment> own_views = step.tokens().segments;
  for (Segment& view : own_views) view.source_length = view.rows;
  step.pages.visit(op.layer, op.shape, own_views, use);
}

uint32_t adapter_id_of(const Step& step, size_t row) {
  const bool has_only_outputs = step.out[0].rows < step.tokens().tokens.size();
  return segment_of(step, has_only_outputs ? step.batch.output_rows[row] : row).adapter_id;
}

}  // namespace pintpot
