#include "runtime/device.h"

#include "runtime/self_draft.h"

namespace pintpot {
namespace {

class Processor final : public Device {
 public:
  Processor(const Graph& graph, const Plan& plan, WeightStore& weights, std::optional<File> scratch)
      : site_(std::move(scratch)), weights_(weights), draft_(graph.weights, plan.inference->draft, weights) {}

  MemorySpace& site() override { return site_; }
  Draft& draft() override { return draft_; }
  WeightSource& source(Weights weights) override {
    return weights == Weights::kExact ? static_cast<WeightSource&>(draft_) : weights_;
  }

  void run(const Node& node, const Step& step, Weights weights) override {
    if (node.is_matmul() && weights == Weights::kDraft && draft_.has(step.weight)) {
      return draft_.multiply(step.weight, step.in[0], step.out[0], step.workers);
    }
    if (node.is_matmul() && weights == Weights::kExact) draft_.observe(step.weight, step.in[0]);
    run_on_cpu(node.op, step);
  }

  void end_pass(Outputs& /*outputs*/) override {}
  void abandon_pass() noexcept override {}

 private:
  HostMemory site_;
  WeightStore& weights_;
  SelfDraft draft_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(const Graph& graph, const Plan& plan, WeightStore& weights,
                                        std::optional<File> scratch) {
  return std::make_unique<Processor>(graph, plan, weights, std::move(scratch));
}

}  // namespace pintpot
