#include "runtime/gpu/gpu_training_ops.h"

#include "backends/cuda/attention.h"
#include "backends/cuda/recurrent.h"
#include "runtime/gpu/gpu_experts.h"
#include "runtime/gpu/gpu_ops.h"

namespace pintpot {
namespace {

/// One instruction in one pass, with an overload for each op.
class InstructionOnGpu {
 public:
  InstructionOnGpu(const TrainingStep& step, GpuWork& work) : step_(step), work_(work) {}

  void run(const training_op::Forward& forward) const { run_on_gpu(forward.op, step_.forward(), work_); }

  void run(const training_op::Combine& op) const {
    gpu_.launch(cuda::Combine{in_[0], in_[1], in_[2], op.factor, cuda::dropout_on(gpu_, step_.dropout()), out_[0]});
  }

  void run(const training_op::TakeColumns& op) const {
    gpu_.launch(cuda::Combine{.x = in_[0].slice_columns(op.first, out_[0].columns), .y = out_[0]});
  }

  void run(const training_op::AddToColumns& op) const {
    start_from_prior();
    const Matrix sums = out_[0].slice_columns(op.first, in_[1].columns);
    gpu_.launch(cuda::Combine{.prior = sums, .x = in_[1], .y = sums});
  }

  void run(const training_op::AddToOutputRows& /*op*/) const {
    start_from_prior();
    gpu_.launch(cuda::AddToRows{in_[1], gpu_.table(step_.batch.batch().output_rows), {}, out_[0]});
  }

  void run(const training_op::MatmulBackward& /*op*/) const {
    const bool has_prior = in_[0].columns > 0;
    if (has_prior) start_from_prior();
    work_.weights.visit(step_.weights, step_.weight, step_.workers, [&](std::span<const cuda::GpuPanel> panels) {
      for (const cuda::GpuPanel& panel : panels) {
        work_.products.matmul_backward(in_[1].slice_columns(panel.first_row, panel.rows), panel, out_[0],
                                       has_prior || panel.first_row > 0);
      }
    });
  }

  void run(const training_op::Project& op) const {
    using enum cuda::Lies;
    gpu_.launch(
        cuda::Tiled<cuda::MatrixTerms>{{in_[0], kAlongSum, in_[1], kAlongSum, out_[0], in_[0].dtype, false, op.scale}});
  }

  void run(const training_op::Expand& /*op*/) const {
    const bool has_prior = in_[0].columns > 0;
    if (has_prior) start_from_prior();
    work_.products.matmul_backward(in_[1], cuda::panel_of(in_[2]), out_[0], has_prior);
  }

  void run(const training_op::AddOuterProducts& /*op*/) const {
    if (out_[0].columns > 0) return add_outer_products(in_[0], in_[1], out_[0]);
    step_.parameters.change_gradient(step_.weight, [&](size_t first, const Matrix& host) {
      borrow(host,
             [&](const Matrix& sums) { add_outer_products(in_[0].slice_columns(first, sums.rows), in_[1], sums); });
    });
  }

  void run(const training_op::GatherColumns& op) const {
    gpu_.launch(cuda::GatherColumns{in_[0], gpu_.table(step_.tokens().tokens), op.scale, out_[0]});
  }

  void run(const training_op::AddToTokenColumns& /*op*/) const {
    gpu_.launch(
        cuda::AddToColumns{in_[0], gpu_.table(step_.tokens().tokens), step_.padding_token.value_or(-1), out_[0]});
  }

  void run(const training_op::MatchTokens& op) const {
    std::vector<float> matches(out_[0].rows);
    for (size_t i = 0; i < op.tokens.size(); ++i) {
      for (size_t r = 0; r < matches.size(); ++r) matches[r] = step_.tokens().tokens[r] == op.tokens[i] ? 1 : 0;
      auto* column = reinterpret_cast<std::byte*>(const_cast<float*>(gpu_.table(matches)));
      gpu_.launch(cuda::Combine{.x = Matrix{column, DType::kF32, matches.size(), 1, sizeof(float)},
                                .y = out_[0].slice_columns(i, 1)});
    }
  }

  /// The table's gradient is in RAM, and few of its rows change.
  void run(const training_op::AddToTableRows& /*op*/) const {
    TrainingStep on_host = step_;
    on_host.in[0] = work_.fetch(in_[0]);
    run_on_cpu(on_host);
  }

  void run(const training_op::AddColumnSums& /*op*/) const {
    step_.parameters.change_gradient(step_.weight, [&](size_t, const Matrix& host) {
      borrow(host, [&](const Matrix& sums) { gpu_.launch(cuda::AddColumnSums{in_[0], in_[1], sums}); });
    });
  }

  void run(const training_op::NormalizeBackward& op) const {
    const auto with_gain = [&](const Matrix& gain) {
      gpu_.launch(cuda::Normalize{op, in_[2], gain, out_[0], in_[0], in_[1]});
    };
    if (step_.instruction.weight_use == WeightUse::kNone) return with_gain({});
    work_.weights.visit(step_.weights, step_.weight, step_.workers,
                        [&](std::span<const cuda::GpuPanel> panels) { with_gain(panels.front().plain()); });
  }

  void run(const training_op::ActivateWithSlopes& op) const {
    gpu_.launch(cuda::Activate{op.activation, in_[0], in_[1], out_[0], out_[1], out_[2]});
  }

  void run(const training_op::SoftCapBackward& op) const {
    gpu_.launch(cuda::SoftCapBackward{op.cap, in_[0], in_[1], in_[2], out_[0]});
  }

  void run(const training_op::AttentionLogsumexp& op) const {
    gpu_.launch(cuda::AttentionLogsumexp{op.shape, in_[0], out_[0]});
  }

  void run(const training_op::AttentionBackward& op) const {
    step_.with_attention_gradient(op, [&](const AttentionGradient& task) {
      cuda::attention_backward(gpu_, task, work_.row_floats(task.dy.rows, op.shape.heads));
    });
  }

  void run(const training_op::SumGroups& op) const { gpu_.launch(cuda::SumGroups{op.shape, in_[0], out_[0]}); }

  void run(const training_op::RouteBackward& op) const {
    gpu_.launch(cuda::RouteBackward{op, in_[0], in_[1], in_[2], in_[3], out_[0]});
  }

  void run(const training_op::ExpertsWithGates& experts) const {
    mix_experts({experts.op, *step_.weights.experts(), step_.workers, in_[1], out_[1], out_[2]}, work_, 0, in_[0],
                out_[0]);
  }

  void run(const training_op::ExpertsBackward& experts) const {
    start_from_prior();
    mix_experts_backward({experts.op, *step_.weights.experts(), step_.workers, in_[2], out_[2], in_[3]}, work_, in_[1],
                         out_[0], out_[1]);
  }

  void run(const training_op::GateRowsBackward& /*op*/) const {
    gpu_.launch(cuda::GateRowsBackward{in_[0], in_[1], in_[2], in_[3], out_[0]});
  }

  void run(const training_op::DeltaRuleBackward& op) const {
    const DeltaInputs inputs{in_[0], in_[1], in_[2], in_[3]};
    const DeltaInputs gradients{out_[0], out_[1], out_[2], out_[3]};
    for (const Segment& segment : step_.tokens().segments) {
      const auto own = [&](const auto& all) { return all.slice_rows(segment.first_row, segment.rows); };
      cuda::delta_rule_backward(gpu_, op.shape, own(inputs), own(in_[4]), own(gradients), own(out_[4]));
    }
  }

  void run(const training_op::CrossEntropy& op) const {
    const auto& [results, room, weights, target_rows, sums, token_logits] = out_;
    const Matrix softmaxes = work_.row_floats(results.rows, cuda::kSoftmaxFloats);
    const auto absorb = [&](const cuda::GpuPanel& run, const cuda::Logits& logits) {
      over_tokens_among(op.tokens, run.first_row, run.rows, [&](size_t index, size_t column) {
        const Matrix products = room.slice_columns(column, 1);
        gpu_.launch(cuda::Combine{.prior = products, .x = in_[2].slice_columns(index, 1), .y = products});
        if (token_logits.columns > 0)
          gpu_.launch(cuda::Combine{.x = products, .y = token_logits.slice_columns(index, 1)});
      });
      gpu_.launch(cuda::AbsorbLogits{logits, softmaxes, weights, sums});
      if (sums.columns == 0) return;
      work_.products.matmul_backward(weights.slice_columns(0, run.rows), run, sums, run.first_row > 0);
      gpu_.launch(cuda::DecodeTargets{run, logits.targets, target_rows});
    };
    over_logits(step_.forward(), work_, op.soft_cap, room, absorb);
    gpu_.launch(cuda::FinishSoftmax{softmaxes, results, op.soft_cap, target_rows, sums});
  }

  /// The saved logits lack the bias and the cap here, since the kernels apply those as they read.
  void run(const training_op::TokenLogitsBackward& op) const {
    for (size_t i = 0; i < op.tokens.size(); ++i) {
      const cuda::Logits logits{in_[0].slice_columns(i, 1), static_cast<uint32_t>(op.tokens[i]), in_[1], op.soft_cap,
                                gpu_.table(step_.batch.batch().targets)};
      gpu_.launch(cuda::SoftmaxBackward{logits, in_[2], in_[3], out_[0].slice_columns(i, 1)});
    }
  }

  void run(const training_op::HeadGradient& op) const {
    over_logits(step_.forward(), work_, op.soft_cap, out_[0],
                [&](const cuda::GpuPanel& run, const cuda::Logits& logits) {
                  const Matrix gradients = out_[1].slice_columns(0, run.rows);
                  gpu_.launch(cuda::SoftmaxBackward{logits, in_[2], in_[3], gradients});
                  step_.parameters.change_gradient(
                      step_.weight, run.first_row, run.rows, [&](size_t first, const Matrix& host) {
                        borrow(host, [&](const Matrix& sums) {
                          add_outer_products(gradients.slice_columns(first - run.first_row, sums.rows), in_[0], sums);
                        });
                      });
                  if (!op.trains_bias) return;
                  step_.parameters.change_gradient(step_.weight + 1, [&](size_t, const Matrix& host) {
                    borrow(host.slice_columns(run.first_row, run.rows),
                           [&](const Matrix& sums) { gpu_.launch(cuda::AddColumnSums{gradients, {}, sums}); });
                  });
                });
  }

  void run(const training_op::SoftmaxBackward& /*op*/) const {
    gpu_.launch(
        cuda::SoftmaxBackward{{in_[0], 0, {}, 0, gpu_.table(step_.batch.batch().targets)}, in_[1], in_[2], out_[0]});
  }

  void run(const training_op::Judge& /*op*/) const {
    // The seeds take the results' place, which the judge has read by then.
    const Matrix results = work_.fetch(in_[0]);
    const Matrix seeds = results.slice_columns(0, 1);
    step_.judge(results, seeds);
    work_.send(seeds, out_[0]);
  }

 private:
  void start_from_prior() const {
    if (in_[0].data != out_[0].data) gpu_.launch(cuda::Combine{.x = in_[0], .y = out_[0]});
  }

  /// Each example starts a tile of the sum, so that it does not matter which of them share a pass.
  void add_outer_products(const Matrix& left, const Matrix& right, const Matrix& sums) const {
    const std::vector<size_t>& starts = step_.side().starts;
    std::vector<uint32_t> steps;
    for (size_t example = 0; example + 1 < starts.size(); ++example) {
      for (size_t row = starts[example]; row < starts[example + 1]; ++row) steps.push_back(row);
      steps.resize(round_up<size_t>(steps.size(), cuda::kTile), cuda::kNoStep);
    }
    gpu_.launch(
        cuda::Tiled<cuda::MatrixTerms>{{left, cuda::Lies::kAcrossSum, right, cuda::Lies::kAcrossSum, sums, left.dtype,
                                        true, 1, gpu_.table(steps), static_cast<uint32_t>(steps.size())}});
  }

  /// Lets kernels change a matrix that is in RAM.
  void borrow(const Matrix& host, FunctionRef<void(const Matrix&)> change) const {
    Matrix copy = host;
    copy.data = work_.products.staging().data();
    work_.send(host, copy);
    change(copy);
    work_.site.copy(host.data, copy.data, span_bytes(host));
    gpu_.await(cuda::Stream::kCompute);
  }

  const TrainingStep& step_;
  GpuWork& work_;
  cuda::Gpu& gpu_ = work_.gpu;
  const std::array<Matrix, 7>& in_ = step_.in;
  const std::array<Matrix, 6>& out_ = step_.out;
};

}  // namespace

void run_on_gpu(const TrainingStep& step, GpuWork& work) {
  std::visit([&](const auto& op) { InstructionOnGpu(step, work).run(op); }, step.instruction.op);
}

}  // namespace pintpot
