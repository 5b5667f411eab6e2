#include "runtime/gpu/gpu_ops.h"

#include "backends/cuda/attention.h"
#include "backends/cuda/recurrent.h"
#include "backends/workspace.h"
#include "runtime/gpu/gpu_experts.h"
#include "runtime/memory/parameter_store.h"

namespace pintpot {
namespace {

/// One node in one pass, with an overload for each op.
class OpOnGpu {
 public:
  OpOnGpu(const Step& step, GpuWork& work) : step_(step), work_(work) {}

  template <class Other>
    requires(Other::kTraits.is_source)
  void run(const Other& op) const {
    Step on_host = step_;
    on_host.out[0] = work_.on_host(y_);
    run_on_cpu(op, on_host);
    work_.send(on_host.out[0], y_);
  }

  void run(const op::Vector& /*op*/) const {
    with_vector([&](const Matrix& values) { copy(values, y_); });
  }

  void run(const op::Columns& /*op*/) const {}

  void run(const op::PickColumns& op) const {
    if (op.backwards) copy({}, y_);
    size_t packed = 0;
    for (const auto [first, count] : op.runs) {
      copy(x_.slice_columns(op.backwards ? packed : first, count),
           y_.slice_columns(op.backwards ? first : packed, count));
      packed += count;
    }
  }

  void run(const op::Normalize& op) const {
    with_vector([&](const Matrix& gain) { gpu_.launch(cuda::Normalize{op, x_, gain, y_}); });
  }

  void run(const op::NormalizeToUnit& op) const { gpu_.launch(cuda::Normalize{op, x_, {}, y_}); }

  void run(const op::Linear& /*op*/) const {
    matmul_on_gpu(step_, work_, [](auto) {});
  }

  void run(const op::TargetLogProbability& op) const {
    over_logits(step_, work_, op.soft_cap, step_.out[1],
                [&](const auto&, const cuda::Logits& logits) { gpu_.launch(cuda::AbsorbLogits{logits, softmaxes()}); });
    gpu_.launch(cuda::FinishSoftmax{softmaxes(), y_});
  }

  void run(const op::PickLogProbability& /*op*/) const {
    gpu_.launch(cuda::AbsorbLogits{{x_, 0, {}, 0, gpu_.table(step_.batch.targets)}, softmaxes()});
    gpu_.launch(cuda::FinishSoftmax{softmaxes(), y_});
  }

  void run(const op::AddBias& /*op*/) const {
    with_vector([&](const Matrix& bias) { gpu_.launch(cuda::Combine{.prior = x_, .x = repeated(bias), .y = y_}); });
  }

  void run(const op::Gain& /*op*/) const {
    with_vector([&](const Matrix& gains) { gpu_.launch(cuda::Combine{.x = x_, .times = repeated(gains), .y = y_}); });
  }

  void run(const op::Add& op) const {
    gpu_.launch(cuda::Combine{.prior = x_, .x = in_[1], .factor = op.scale, .y = y_});
  }

  void run(const op::Scale& op) const { gpu_.launch(cuda::Combine{.x = x_, .factor = op.factor, .y = y_}); }

  void run(const op::SoftCap& op) const { gpu_.launch(cuda::SoftCap{op.cap, x_, y_}); }

  void run(const op::Activate& op) const { gpu_.launch(cuda::Activate{op.activation, x_, in_[1], y_}); }

  void run(const op::RelativeBias& op) const {
    with_vector([&](const Matrix& table) { gpu_.launch(cuda::RelativeBias{table, gpu_.table(op.buckets), y_}); });
  }

  void run(const op::Rope& op) const { gpu_.launch(cuda::Rope{op, x_, in_[1], y_}); }

  void run(const op::Attention& op) const {
    using enum op::Attention::Role;
    visit_pages(op, step_, [&](std::span<const AttentionSpan> spans) {
      if (op.role == kWriteSource) return cuda::store_keys_and_values(gpu_, op.shape, in_[0], in_[1], spans);
      if (op.role == kCausal) cuda::store_keys_and_values(gpu_, op.shape, in_[1], in_[2], spans);
      cuda::attend(gpu_, op.shape, x_, in_[op.role == kCausal ? 3 : 1], spans, step_.out[1], y_, step_.dropout);
    });
  }

  void run(const op::Route& op) const { gpu_.launch(cuda::Route{op, x_, y_}); }

  void run(const op::Experts& op) const {
    mix_experts({op, *step_.weights.experts(), step_.workers, in_[1], step_.out[1]}, work_, decoding_rows(step_), x_,
                y_);
  }

  void run(const op::GateRows& /*op*/) const { gpu_.launch(cuda::Activate{Activation::kSigmoid, in_[1], x_, y_}); }

  void run(const op::Convolve& op) const {
    with_vector([&](const Matrix& weights) {
      step_.pages.states().visit(op.layer, step_.tokens().segments, [&](size_t first, size_t rows, const Carry& carry) {
        cuda::convolve(gpu_, weights, x_.slice_rows(first, rows), y_.slice_rows(first, rows), carry, op.backwards);
      });
    });
  }

  void run(const op::LogDecay& op) const {
    with_vector([&](const Matrix& rates) { gpu_.launch(cuda::LogDecay{rates, x_, y_, op.gives_slope}); });
  }

  void run(const op::DeltaRule& op) const {
    const DeltaInputs inputs{in_[0], in_[1], in_[2], in_[3]};
    step_.pages.states().visit(op.layer, step_.tokens().segments, [&](size_t first, size_t rows, const Carry& carry) {
      cuda::run_delta_rule(gpu_, op.shape, inputs.slice_rows(first, rows), y_.slice_rows(first, rows), carry);
    });
  }

  void run(const op::ScalesAndShifts& op) const {
    gpu_.launch(cuda::ScalesAndShifts{op.epsilon, in_[0], in_[1], in_[2], in_[3], y_});
  }

  void run(const op::ConvolveGrid& op) const {
    work_.weights.visit(step_.weights, step_.weight, step_.workers, [&](std::span<const cuda::GpuPanel> panels) {
      for (const cuda::GpuPanel& panel : panels) {
        const auto own = [&](const Matrix& all, size_t start = 0) {
          return all.columns == 0 ? all : all.slice_columns(start + panel.first_row, panel.rows);
        };
        gpu_.launch(
            cuda::Tiled<cuda::ConvolutionTerms>{{patches(op), x_, panel.plain(), own(in_[1]), own(in_[1], y_.columns),
                                                 own(in_[2]), own(y_), op.dtype, op.rectifies}});
      }
    });
  }

  void run(const op::MaxPool& op) const { gpu_.launch(cuda::MaxPool{patches(op), x_, y_}); }

  void run(const op::SelectAdapter& op) const {
    const auto source_of = [&](size_t row) { return &in_[adapter_id_of(step_, row) == op.adapter_id ? 1 : 0]; };
    for (size_t first = 0, end = 0; first < y_.rows; first = end) {
      const Matrix* from = source_of(first);
      while (end < y_.rows && source_of(end) == from) ++end;
      if (from->data != y_.data) copy(from->slice_rows(first, end - first), y_.slice_rows(first, end - first));
    }
  }

  void run(const op::SelectOutputs& /*op*/) const {
    gpu_.launch(cuda::GatherRows{x_, gpu_.table(step_.batch.output_rows), y_});
  }

  void run(const op::Convert& /*op*/) const { copy(x_, y_); }

  void run(const op::Combine& op) const {
    gpu_.launch(cuda::Combine{in_[0], in_[1], in_[2], op.factor, cuda::dropout_on(gpu_, step_.dropout), out_[0]});
  }

  void run(const op::TakeColumns& op) const {
    gpu_.launch(cuda::Combine{.x = in_[0].slice_columns(op.first, out_[0].columns), .y = out_[0]});
  }

  void run(const op::AddToColumns& op) const {
    start_from_prior();
    const Matrix sums = out_[0].slice_columns(op.first, in_[1].columns);
    gpu_.launch(cuda::Combine{.prior = sums, .x = in_[1], .y = sums});
  }

  void run(const op::AddToOutputRows& /*op*/) const {
    start_from_prior();
    gpu_.launch(cuda::AddToRows{in_[1], gpu_.table(step_.batch.output_rows), {}, out_[0]});
  }

  void run(const op::MatmulBackward& /*op*/) const {
    const bool has_prior = in_[0].columns > 0;
    if (has_prior) start_from_prior();
    work_.weights.visit(step_.weights, step_.weight, step_.workers, [&](std::span<const cuda::GpuPanel> panels) {
      for (const cuda::GpuPanel& panel : panels) {
        work_.products.matmul_backward(in_[1].slice_columns(panel.first_row, panel.rows), panel, out_[0],
                                       has_prior || panel.first_row > 0);
      }
    });
  }

  void run(const op::LoraDown& op) const {
    using enum cuda::Lies;
    gpu_.launch(
        cuda::Tiled<cuda::MatrixTerms>{{in_[0], kAlongSum, in_[1], kAlongSum, out_[0], in_[0].dtype, false, op.scale}});
  }

  void run(const op::LoraUp& /*op*/) const {
    const bool has_prior = in_[0].columns > 0;
    if (has_prior) start_from_prior();
    work_.products.matmul_backward(in_[1], cuda::panel_of(in_[2]), out_[0], has_prior);
  }

  void run(const op::AddOuterProducts& /*op*/) const {
    if (out_[0].columns > 0) return add_outer_products(in_[0], in_[1], out_[0]);
    step_.parameters->change_gradient(step_.weight, [&](size_t first, const Matrix& host) {
      borrow(host,
             [&](const Matrix& sums) { add_outer_products(in_[0].slice_columns(first, sums.rows), in_[1], sums); });
    });
  }

  void run(const op::GatherColumns& op) const {
    gpu_.launch(cuda::GatherColumns{in_[0], gpu_.table(step_.tokens().tokens), op.scale, out_[0]});
  }

  void run(const op::AddToTokenColumns& op) const {
    gpu_.launch(cuda::AddToColumns{in_[0], gpu_.table(step_.tokens().tokens), op.padding_token.value_or(-1), out_[0]});
  }

  void run(const op::MatchTokens& op) const {
    std::vector<float> matches(out_[0].rows);
    for (size_t i = 0; i < op.tokens.size(); ++i) {
      for (size_t r = 0; r < matches.size(); ++r) matches[r] = step_.tokens().tokens[r] == op.tokens[i] ? 1 : 0;
      auto* column = reinterpret_cast<std::byte*>(const_cast<float*>(gpu_.table(matches)));
      gpu_.launch(cuda::Combine{.x = Matrix{column, DType::kF32, matches.size(), 1, sizeof(float)},
                                .y = out_[0].slice_columns(i, 1)});
    }
  }

  /// The table's gradient is in RAM, and few of its rows change.
  void run(const op::AddToTableRows& op) const {
    Step on_host = step_;
    on_host.in[0] = work_.fetch(in_[0]);
    run_on_cpu(op, on_host);
  }

  void run(const op::AddColumnSums& /*op*/) const {
    step_.parameters->change_gradient(step_.weight, [&](size_t, const Matrix& host) {
      borrow(host, [&](const Matrix& sums) { gpu_.launch(cuda::AddColumnSums{in_[0], in_[1], sums}); });
    });
  }

  void run(const op::NormalizeBackward& op) const { normalize_backward(op, true); }
  void run(const op::NormalizeToUnitBackward& op) const { normalize_backward(op, false); }
  void normalize_backward(const Norm& op, bool has_gain) const {
    const auto with_gain = [&](const Matrix& gain) {
      gpu_.launch(cuda::Normalize{op, in_[2], gain, out_[0], in_[0], in_[1]});
    };
    if (!has_gain) return with_gain({});
    work_.weights.visit(step_.weights, step_.weight, step_.workers,
                        [&](std::span<const cuda::GpuPanel> panels) { with_gain(panels.front().plain()); });
  }

  void run(const op::ActivateWithSlopes& op) const {
    gpu_.launch(cuda::Activate{op.activation, in_[0], in_[1], out_[0], out_[1], out_[2]});
  }

  void run(const op::SoftCapBackward& op) const {
    gpu_.launch(cuda::SoftCapBackward{op.cap, in_[0], in_[1], in_[2], out_[0]});
  }

  void run(const op::AttentionLogsumexp& op) const { gpu_.launch(cuda::AttentionLogsumexp{op.shape, in_[0], out_[0]}); }

  void run(const op::AttentionBackward& op) const {
    with_attention_gradient(op, step_, [&](const AttentionGradient& task) {
      cuda::attention_backward(gpu_, task, work_.row_floats(task.dy.rows, op.shape.heads));
    });
  }

  void run(const op::SumGroups& op) const { gpu_.launch(cuda::SumGroups{op.shape, in_[0], out_[0]}); }

  void run(const op::RouteBackward& op) const {
    gpu_.launch(cuda::RouteBackward{op, in_[0], in_[1], in_[2], in_[3], out_[0]});
  }

  void run(const op::ExpertsWithGates& experts) const {
    mix_experts({experts.op, *step_.weights.experts(), step_.workers, in_[1], out_[1], out_[2]}, work_, 0, in_[0],
                out_[0]);
  }

  void run(const op::ExpertsBackward& experts) const {
    start_from_prior();
    mix_experts_backward({experts.op, *step_.weights.experts(), step_.workers, in_[2], out_[2], in_[3]}, work_, in_[1],
                         out_[0], out_[1]);
  }

  void run(const op::GateRowsBackward& /*op*/) const {
    gpu_.launch(cuda::GateRowsBackward{in_[0], in_[1], in_[2], in_[3], out_[0]});
  }

  void run(const op::DeltaRuleBackward& op) const {
    const DeltaInputs inputs{in_[0], in_[1], in_[2], in_[3]};
    const DeltaInputs gradients{out_[0], out_[1], out_[2], out_[3]};
    for (const Segment& segment : step_.tokens().segments) {
      const auto own = [&](const auto& all) { return all.slice_rows(segment.first_row, segment.rows); };
      cuda::delta_rule_backward(gpu_, op.shape, own(inputs), own(in_[4]), own(gradients), own(out_[4]));
    }
  }

  void run(const op::CrossEntropy& op) const {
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
    over_logits(step_, work_, op.soft_cap, room, absorb);
    gpu_.launch(cuda::FinishSoftmax{softmaxes, results, op.soft_cap, target_rows, sums});
  }

  /// The saved logits lack the bias and the cap here, since the kernels apply those as they read.
  void run(const op::TokenLogitsBackward& op) const {
    for (size_t i = 0; i < op.tokens.size(); ++i) {
      const cuda::Logits logits{in_[0].slice_columns(i, 1), static_cast<uint32_t>(op.tokens[i]), in_[1], op.soft_cap,
                                gpu_.table(step_.batch.targets)};
      gpu_.launch(cuda::SoftmaxBackward{logits, in_[2], in_[3], out_[0].slice_columns(i, 1)});
    }
  }

  void run(const op::HeadGradient& op) const {
    over_logits(step_, work_, op.soft_cap, out_[0], [&](const cuda::GpuPanel& run, const cuda::Logits& logits) {
      const Matrix gradients = out_[1].slice_columns(0, run.rows);
      gpu_.launch(cuda::SoftmaxBackward{logits, in_[2], in_[3], gradients});
      step_.parameters->change_gradient(step_.weight, run.first_row, run.rows, [&](size_t first, const Matrix& host) {
        borrow(host, [&](const Matrix& sums) {
          add_outer_products(gradients.slice_columns(first - run.first_row, sums.rows), in_[0], sums);
        });
      });
      if (!op.trains_bias) return;
      step_.parameters->change_gradient(step_.weight + 1, [&](size_t, const Matrix& host) {
        borrow(host.slice_columns(run.first_row, run.rows),
               [&](const Matrix& sums) { gpu_.launch(cuda::AddColumnSums{gradients, {}, sums}); });
      });
    });
  }

  void run(const op::SoftmaxBackward& /*op*/) const {
    gpu_.launch(cuda::SoftmaxBackward{{in_[0], 0, {}, 0, gpu_.table(step_.batch.targets)}, in_[1], in_[2], out_[0]});
  }

 private:
  void start_from_prior() const {
    if (in_[0].data != out_[0].data) gpu_.launch(cuda::Combine{.x = in_[0], .y = out_[0]});
  }

  /// Each example starts a tile of the sum, so that it does not matter which of them share a pass.
  void add_outer_products(const Matrix& left, const Matrix& right, const Matrix& sums) const {
    const std::span starts = step_.example_starts;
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

  void copy(const Matrix& from, const Matrix& to) const { gpu_.launch(cuda::Combine{.x = from, .y = to}); }

  void with_vector(FunctionRef<void(const Matrix&)> use) const {
    work_.weights.visit(step_.weights, step_.weight, step_.workers,
                        [&](std::span<const cuda::GpuPanel> panels) { use(panels.front().plain()); });
  }

  Matrix softmaxes() const {
    static_assert(cuda::kSoftmaxFloats <= kGpuRowFloats);
    return work_.row_floats(y_.rows, cuda::kSoftmaxFloats);
  }

  cuda::Patches patches(const auto& op) const {
    return {step_.batch.image.grid.strided(size_t{1} << op.halvings), op.window};
  }

  const Step& step_;
  GpuWork& work_;
  cuda::Gpu& gpu_ = work_.gpu;
  const std::array<Matrix, 7>& in_ = step_.in;
  const std::array<Matrix, 6>& out_ = step_.out;
  const Matrix& x_ = in_[0];
  const Matrix& y_ = step_.out[0];
};

}  // namespace

void run_on_gpu(const Op& op, const Step& step, GpuWork& work) {
  std::visit([&](const auto& particular) { OpOnGpu(step, work).run(particular); }, op);
}

size_t decoding_rows(const Step& step) {
  const Batch& batch = step.batch;
  if (step.rows == Rows::kSource) return 0;
  if (step.out[0].rows == batch.sequences.tokens.size()) return batch.decoding_rows;
  return std::ranges::lower_bound(batch.output_rows, batch.decoding_rows) - batch.output_rows.begin();
}

void matmul_on_gpu(const Step& step, GpuWork& work, GpuWeights::Use observe) {
  Matrix x;
  work.weights.visit(step.weights, step.weight, step.workers, [&](std::span<const cuda::GpuPanel> panels) {
    if (x.data == nullptr) x = work.products.in_stored_order(step.in[0], panels.front(), step.out[1]);
    const size_t first = panels.front().first_row;
    work.products.multiply(x, decoding_rows(step), panels,
                           step.out[0].slice_columns(first, panels.back().first_row + panels.back().rows - first));
    observe(panels);
  });
}

void over_logits(const Step& step, GpuWork& work, float cap, const Matrix& room,
                 FunctionRef<void(const cuda::GpuPanel&, const cuda::Logits&)> use) {
  work.weights.visit(step.weights, step.weight, step.workers, [&](std::span<const cuda::GpuPanel> panels) {
    for (const cuda::GpuPanel& panel : panels) {
      for (size_t first = 0; first < panel.rows; first += room.columns) {
        const cuda::GpuPanel run = panel.slice_rows(first, std::min(room.columns, panel.rows - first));
        const Matrix products = room.slice_columns(0, run.rows);
        work.products.multiply(step.in[0], 0, {&run, 1}, products);
        use(run, {products, run.first_row, step.in[1], cap, work.gpu.table(step.batch.targets)});
      }
    }
  });
}

}  // namespace pintpot
