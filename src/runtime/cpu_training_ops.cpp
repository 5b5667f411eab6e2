#include "runtime/cpu_training_ops.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "backends/cpu/decode.h"
#include "backends/cpu/matmul.h"
#include "backends/cpu/training/delta_gradient.h"
#include "backends/cpu/training/int8_matmul_backward.h"
#include "backends/cpu/training/matmul_backward.h"
#include "backends/cpu/training/rowwise_gradients.h"
#include "runtime/cpu_experts.h"

namespace pintpot {
namespace {

using namespace training_op;

void over_ranges(const TrainingStep& step, const Matrix& widest, FunctionRef<void(size_t begin, size_t end)> task) {
  constexpr size_t kSmallestShare = 8192;
  step.workers.pool.run_ranges(widest.rows, kSmallestShare / widest.columns, task);
}

/// Shares the first output's rows among the threads, and calls `kernel` with the same rows of each of `matrices`.
template <class Kernel, class... Matrices>
void over_rows(const TrainingStep& step, const Kernel& kernel, const Matrices&... matrices) {
  over_ranges(step, step.out[0], [&](size_t begin, size_t end) { kernel(matrices.slice_rows(begin, end - begin)...); });
}

/// For ops that add to only a part of the prior.
void start_from_prior(const TrainingStep& step) {
  if (step.in[0].columns == 0) return over_rows(step, clear, step.out[0]);
  if (step.in[0].data != step.out[0].data) over_rows(step, cpu::convert, step.in[0], step.out[0]);
}

void run(const Forward& forward, const TrainingStep& step) { run_on_cpu(forward.op, step.forward()); }

void run(const Combine& op, const TrainingStep& step) {
  over_ranges(step, step.out[0], [&](size_t begin, size_t end) {
    const auto rows = [&](const Matrix& all) { return all.slice_rows(begin, end - begin); };
    cpu::combine(rows(step.in[0]), rows(step.in[1]), rows(step.in[2]), op.factor, step.dropout(begin),
                 rows(step.out[0]));
  });
}

void run(const TakeColumns& op, const TrainingStep& step) {
  over_rows(step, cpu::convert, step.in[0].slice_columns(op.first, step.out[0].columns), step.out[0]);
}

void add_to(const Matrix& addend, const Matrix& sums) { cpu::add(sums, addend, 1, sums); }

void run(const AddToColumns& op, const TrainingStep& step) {
  start_from_prior(step);
  over_rows(step, add_to, step.in[1], step.out[0].slice_columns(op.first, step.in[1].columns));
}

void run(const AddToOutputRows& /*op*/, const TrainingStep& step) {
  start_from_prior(step);
  for (size_t r = 0; r < step.in[1].rows; ++r) {
    add_to(step.in[1].slice_rows(r, 1), step.out[0].slice_rows(step.batch.batch().output_rows[r], 1));
  }
}

void run(const MatmulBackward& /*op*/, const TrainingStep& step) {
  step.weights.visit(step.weight, step.workers, [&](std::span<const Panel> panels) {
    const size_t first = panels.front().first_row;
    const Matrix dy = step.in[1].slice_columns(first, panels.back().first_row + panels.back().rows - first);
    if (step.out[1].columns > 0) {
      return cpu::matmul_backward_int8(dy, panels, step.in[0], step.out[0], step.out[1], step.workers);
    }
    cpu::matmul_backward(dy, panels, step.in[0], step.out[0], step.workers);
  });
}

void run(const Project& op, const TrainingStep& step) {
  cpu::project(step.in[0], step.in[1], op.scale, step.out[0], step.workers);
}

void run(const Expand& /*op*/, const TrainingStep& step) {
  const Panel factor(step.in[2]);
  cpu::matmul_backward(step.in[1], {&factor, 1}, step.in[0], step.out[0], step.workers);
}

void run(const AddOuterProducts& /*op*/, const TrainingStep& step) {
  const auto add = [&](size_t first, const Matrix& sums) {
    cpu::add_outer_products(step.in[0].slice_columns(first, sums.rows), step.in[1], step.side().pairs, sums,
                            step.workers);
  };
  if (step.out[0].columns > 0) return add(0, step.out[0]);
  step.parameters.change_gradient(step.weight, add);
}

void run(const GatherColumns& op, const TrainingStep& step) {
  for (size_t r = 0; r < step.out[0].rows; ++r) {
    for (size_t rank = 0; rank < step.in[0].rows; ++rank) {
      step.out[0].row<float>(r)[rank] = op.scale * step.in[0].row<float>(rank)[step.tokens().tokens[r]];
    }
  }
}

void run(const AddToTokenColumns& /*op*/, const TrainingStep& step) {
  for (size_t r = 0; r < step.in[0].rows; ++r) {
    const int32_t token = step.tokens().tokens[r];
    for (size_t rank = 0; rank < step.out[0].rows && token != step.padding_token; ++rank) {
      step.out[0].row<float>(rank)[token] += step.in[0].row<float>(r)[rank];
    }
  }
}

void run(const MatchTokens& op, const TrainingStep& step) {
  for (size_t r = 0; r < step.out[0].rows; ++r) {
    const int32_t token = step.tokens().tokens[r];
    std::ranges::transform(op.tokens, step.out[0].row<float>(r), [&](int32_t own) { return own == token ? 1.0F : 0; });
  }
}

void run(const AddToTableRows& op, const TrainingStep& step) {
  const PackedTokens& packed = step.tokens();
  for (const Segment& segment : packed.segments) {
    for (size_t position = 0; position < segment.rows; ++position) {
      const size_t row = segment.first_row + position;
      if (!op.position_offset && packed.tokens[row] == step.padding_token) continue;
      step.parameters.change_gradient(step.weight,
                                      op.position_offset ? position + *op.position_offset : packed.tokens[row], 1,
                                      [&](size_t, const Matrix& sums) { add_to(step.in[0].slice_rows(row, 1), sums); });
    }
  }
}

void run(const AddColumnSums& /*op*/, const TrainingStep& step) {
  step.parameters.change_gradient(step.weight, [&](size_t, const Matrix& sums) {
    cpu::add_column_sums(step.in[0], step.in[1], {sums.row<float>(0), sums.columns});
  });
}

void run(const NormalizeBackward& op, const TrainingStep& step) {
  const auto with_gain = [&](const Matrix& gain) {
    const auto kernel = [&](const Matrix& prior, const Matrix& dy, const Matrix& x, const Matrix& dx) {
      cpu::normalize_backward(op, prior, dy, x, gain, dx);
    };
    over_rows(step, kernel, step.in[0], step.in[1], step.in[2], step.out[0]);
  };
  if (step.instruction.weight_use == WeightUse::kNone) return with_gain({});
  step.weights.visit(step.weight, step.workers,
                     [&](std::span<const Panel> panels) { with_gain(panels.front().plain()); });
}

void run(const ActivateWithSlopes& op, const TrainingStep& step) {
  over_rows(step, std::bind_front(cpu::activate_with_slopes, op.activation), step.in[0], step.in[1], step.out[0],
            step.out[1], step.out[2]);
}

void run(const SoftCapBackward& op, const TrainingStep& step) {
  over_rows(step, std::bind_front(cpu::soft_cap_backward, op.cap), step.in[0], step.in[1], step.in[2], step.out[0]);
}

void run(const AttentionLogsumexp& op, const TrainingStep& step) {
  over_rows(step, std::bind_front(cpu::attention_logsumexp, op.shape), step.in[0], step.out[0]);
}

void run(const AttentionBackward& op, const TrainingStep& step) {
  step.with_attention_gradient(op, [&](const AttentionGradient& task) { cpu::attention_backward(task, step.workers); });
}

void run(const SumGroups& op, const TrainingStep& step) {
  over_rows(step, std::bind_front(cpu::sum_groups, op.shape), step.in[0], step.out[0]);
}

void run(const RouteBackward& op, const TrainingStep& step) {
  over_rows(step, std::bind_front(cpu::route_backward, op), step.in[0], step.in[1], step.in[2], step.in[3],
            step.out[0]);
}

void run(const ExpertsWithGates& experts, const TrainingStep& step) {
  mix_experts({experts.op, *step.weights.experts(), step.workers, step.in[1], step.out[1], step.out[2]}, step.in[0],
              step.out[0]);
}

void run(const ExpertsBackward& experts, const TrainingStep& step) {
  start_from_prior(step);
  mix_experts_backward({experts.op, *step.weights.experts(), step.workers, step.in[2], step.out[2], step.in[3]},
                       step.in[1], step.out[0], step.out[1]);
}

void run(const GateRowsBackward& /*op*/, const TrainingStep& step) {
  over_rows(step, cpu::gate_rows_backward, step.in[0], step.in[1], step.in[2], step.in[3], step.out[0]);
}

void run(const DeltaRuleBackward& op, const TrainingStep& step) {
  const DeltaInputs inputs{step.in[0], step.in[1], step.in[2], step.in[3]};
  const DeltaInputs gradients{step.out[0], step.out[1], step.out[2], step.out[3]};
  for (const Segment& segment : step.tokens().segments) {
    const auto own = [&](const auto& all) { return all.slice_rows(segment.first_row, segment.rows); };
    cpu::delta_rule_backward(op.shape, own(inputs), own(step.in[4]), own(gradients), own(step.out[4]), step.workers);
  }
}

/// Shows runs of the head's rows, each with its logits: x * transpose(run), plus the bias, plus the third input
/// for the op's tokens, and under the cap.
void over_logits(const TrainingStep& step, const Matrix& room, const CrossEntropy& op,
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
  CrossEntropyRun(const TrainingStep& step, const CrossEntropy& op)
      : step_(step), op_(op), softmaxes_(step.in[0].rows) {}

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

  const TrainingStep& step_;
  const CrossEntropy& op_;
  const float cap_ = op_.soft_cap;
  const std::vector<int32_t>& targets_ = step_.batch.batch().targets;
  const Matrix& weights_ = step_.out[2];
  const Matrix& target_rows_ = step_.out[3];
  const Matrix& sums_ = step_.out[4];
  std::vector<cpu::RunningSoftmax> softmaxes_;
};

void run(const CrossEntropy& op, const TrainingStep& step) { CrossEntropyRun(step, op).compute(); }

void run(const TokenLogitsBackward& op, const TrainingStep& step) {
  over_ranges(step, step.out[0], [&](size_t begin, size_t end) {
    for (size_t r = begin; r < end; ++r) {
      for (size_t i = 0; i < op.tokens.size(); ++i) {
        const auto cell = [&](const Matrix& all) { return all.slice_rows(r, 1).slice_columns(i, 1); };
        cpu::softmax_backward(cell(step.in[0]), step.batch.batch().targets[r] - op.tokens[i],
                              step.in[2].row<float>(r)[1], *step.in[3].row<float>(r), op.soft_cap, cell(step.out[0]));
      }
    }
  });
}

void run(const HeadGradient& op, const TrainingStep& step) {
  over_logits(step, step.out[0], {op.soft_cap}, [&](const Panel& run, const Matrix& logits) {
    const Matrix gradients = step.out[1].slice_columns(0, run.rows);
    step.workers.pool.run(logits.rows, [&](size_t r, size_t) {
      cpu::softmax_backward(logits.slice_rows(r, 1), step.batch.batch().targets[r] - run.first_row,
                            step.in[2].row<float>(r)[1], *step.in[3].row<float>(r), op.soft_cap,
                            gradients.slice_rows(r, 1));
    });
    step.parameters.change_gradient(step.weight, run.first_row, run.rows, [&](size_t first, const Matrix& sums) {
      cpu::add_outer_products(gradients.slice_columns(first - run.first_row, sums.rows), step.in[0], step.side().pairs,
                              sums, step.workers);
    });
    if (!op.trains_bias) return;
    step.parameters.change_gradient(step.weight + 1, [&](size_t, const Matrix& sums) {
      cpu::add_column_sums(gradients, {}, {sums.row<float>(0) + run.first_row, run.rows});
    });
  });
}

void run(const SoftmaxBackward& /*op*/, const TrainingStep& step) {
  step.workers.pool.run(step.out[0].rows, [&](size_t r, size_t) {
    const size_t target = step.batch.batch().targets[r];
    cpu::softmax_backward(step.in[0].slice_rows(r, 1), target,
                          step.in[0].row<float>(r)[target] - *step.in[1].row<float>(r), *step.in[2].row<float>(r), 0,
                          step.out[0].slice_rows(r, 1));
  });
}

void run(const Judge& /*op*/, const TrainingStep& step) { step.judge(step.in[0], step.out[0]); }

}  // namespace

void over_tokens_among(std::span<const int32_t> tokens, size_t first, size_t count,
                       FunctionRef<void(size_t, size_t)> use) {
  for (size_t index = 0; index < tokens.size(); ++index) {
    if (const size_t column = tokens[index] - first; column < count) use(index, column);
  }
}

void run_on_cpu(const TrainingStep& step) {
  std::visit([&](const auto& op) { run(op, step); }, step.instruction.op);
}

}  // namespace pintpot
