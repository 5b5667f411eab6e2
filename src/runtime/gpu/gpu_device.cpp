#include "runtime/gpu/gpu_device.h"

#include "runtime/gpu/gpu_ops.h"

namespace pintpot {
namespace {

/// Making it takes the GPU so little time that none is counted.
class GpuDraft final : public Draft {
 public:
  GpuDraft(const std::vector<Weight>& weights, const DraftPlan& plan, GpuWork& work)
      : Draft(weights, plan), work_(work), memory_(work.gpu.allocate(plan.bytes)) {}

  using Draft::is_due;

  void multiply(const Step& step) const {
    const cuda::GpuPanel draft = cuda::draft_at(start_of(step.weight), layout_of(step.weight));
    work_.products.multiply(step.in[0], step.out[0].rows, {&draft, 1}, step.out[0]);
  }

  void multiply_and_make(const Step& step) {
    std::byte* codes = start_of(step.weight);
    const cuda::DraftLayout layout = layout_of(step.weight);
    matmul_on_gpu(step, work_, [&](std::span<const cuda::GpuPanel> panels) {
      for (const cuda::GpuPanel& panel : panels) {
        work_.gpu.launch(cuda::RoundToDraft{panel, cuda::draft_at(codes, layout), codes, codes + layout.code_bytes()});
      }
    });
    count_made(step.weight);
  }

 private:
  std::byte* start_of(WeightId id) const { return memory_ + plan_.copies[id].offset; }
  cuda::DraftLayout layout_of(WeightId id) const {
    return {weights_[id].rows, weights_[id].columns, plan_.copies[id].bits};
  }

  GpuWork& work_;
  std::byte* const memory_;
};

class GpuDevice final : public Device {
 public:
  GpuDevice(const Graph& graph, const Plan& plan, WeightStore& weights, std::optional<File> scratch)
      : store_(weights),
        work_(*plan.gpu, plan.weights, weights, std::move(scratch)),
        draft_(graph.weights, plan.inference->draft, work_) {}

  MemorySpace& site() override { return work_.site; }
  Draft& draft() override { return draft_; }
  WeightSource& source(Weights /*weights*/) override { return store_; }

  void run(const Node& node, const Step& step, Weights weights) override {
    if (node.is_matmul() && weights == Weights::kDraft && draft_.has(step.weight)) return draft_.multiply(step);
    if (node.is_matmul() && weights == Weights::kExact && draft_.is_due(step.weight)) {
      return draft_.multiply_and_make(step);
    }
    run_on_gpu(node.op, step, work_);
  }

  void end_pass(Outputs& outputs) override {
    // Several outputs need the exchange buffer from its start, or a later one could overwrite an earlier one.
    if (outputs.by_name.size() > 1) work_.rewind_exchange();
    for (auto& [name, output] : outputs.by_name) output = work_.fetch(output);
    work_.end_pass();
  }
  void abandon_pass() noexcept override { work_.gpu.abandon(); }

 private:
  WeightStore& store_;
  GpuWork work_;
  GpuDraft draft_;
};

}  // namespace

std::unique_ptr<Device> make_gpu_device(const Graph& graph, const Plan& plan, WeightStore& weights,
                                        std::optional<File> scratch) {
  return std::make_unique<GpuDevice>(graph, plan, weights, std::move(scratch));
}

}  // namespace pintpot
