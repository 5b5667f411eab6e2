#include "runtime/gpu/gpu_ops.h"

#include "backends/cuda/attention.h"
#include "backends/cuda/recurrent.h"
#include "backends/workspace.h"
#include "runtime/gpu/gpu_experts.h"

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
    on_host.result = work_.on_host(y_);
    run_on_cpu(op, on_host);
    work_.send(on_host.result, y_);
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
    over_logits(step_, work_, op.soft_cap, step_.workspace,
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
      cuda::attend(gpu_, op.shape, x_, in_[op.role == kCausal ? 3 : 1], spans, step_.workspace, y_, step_.dropout);
    });
  }

  void run(const op::Route& op) const { gpu_.launch(cuda::Route{op, x_, y_}); }

  void run(const op::Experts& op) const {
    mix_experts({op, *step_.weights.experts(), step_.workers, in_[1], step_.workspace}, work_, decoding_rows(step_), x_,
                y_);
  }

  void run(const op::GateRows& /*op*/) const { gpu_.launch(cuda::Activate{Activation::kSigmoid, in_[1], x_, y_}); }

  void run(const op::Convolve& op) const {
    with_vector([&](const Matrix& weights) {
      step_.pages.states().visit(op.layer, step_.rows.segments, [&](size_t first, size_t rows, const Carry& carry) {
        cuda::convolve(gpu_, weights, x_.slice_rows(first, rows), y_.slice_rows(first, rows), carry, op.backwards);
      });
    });
  }

  void run(const op::LogDecay& op) const {
    with_vector([&](const Matrix& rates) { gpu_.launch(cuda::LogDecay{rates, x_, y_, op.gives_slope}); });
  }

  void run(const op::DeltaRule& op) const {
    const DeltaInputs inputs{in_[0], in_[1], in_[2], in_[3]};
    step_.pages.states().visit(op.layer, step_.rows.segments, [&](size_t first, size_t rows, const Carry& carry) {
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

 private:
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
  const std::array<Matrix, 4>& in_ = step_.inputs;
  const Matrix& x_ = in_[0];
  const Matrix& y_ = step_.result;
};

}  // namespace

void run_on_gpu(const Op& op, const Step& step, GpuWork& work) {
  std::visit([&](const auto& particular) { OpOnGpu(step, work).run(particular); }, op);
}

size_t decoding_rows(const Step& step) {
  const Batch& batch = step.batch;
  if (&step.rows != &batch.sequences) return 0;
  if (step.result.rows == batch.sequences.tokens.size()) return batch.decoding_rows;
  return std::ranges::lower_bound(batch.output_rows, batch.decoding_rows) - batch.output_rows.begin();
}

void matmul_on_gpu(const Step& step, GpuWork& work, GpuWeights::Use observe) {
  Matrix x;
  work.weights.visit(step.weights, step.weight, step.workers, [&](std::span<const cuda::GpuPanel> panels) {
    if (x.data == nullptr) x = work.products.in_stored_order(step.inputs[0], panels.front(), step.workspace);
    const size_t first = panels.front().first_row;
    work.products.multiply(x, decoding_rows(step), panels,
                           step.result.slice_columns(first, panels.back().first_row + panels.back().rows - first));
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
        work.products.multiply(step.inputs[0], 0, {&run, 1}, products);
        use(run, {products, run.first_row, step.inputs[1], cap, work.gpu.table(step.batch.targets)});
      }
    }
  });
}

}  // namespace pintpot
