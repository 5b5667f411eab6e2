#include "runtime/device.h"

#include "runtime/self_draft.h"

namespace pintpot {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(const std::vector<Weight>& stored, const Plan& plan, WeightStore& weights, Regions& regions,
            std::optional<File> scratch)
      : memory_(std::move(scratch)), weights_(weights), regions_(regions), draft_(stored, plan.draft(), weights) {}

  MemorySpace& memory() override { return memory_; }
  void run(const Op& op, const Step& step) override { run_on_cpu(op, step); }

  Draft& draft() override { return draft_; }
  void run_with_draft(const Op& op, const Step& step, Weights weights) override {
    if (weights == Weights::kDraft && draft_.has(step.weight)) {
      return draft_.multiply(step.weight, step.in[0], step.out[0], step.workers);
    }
    if (weights == Weights::kExact) draft_.observe(step.weight, step.in[0]);
    run(op, step);
  }
  WeightSource& source(Weights weights) override {
    return weights == Weights::kExact ? static_cast<WeightSource&>(draft_) : weights_;
  }

  std::byte* resident(RegionPlace place, uint64_t bytes) override { return regions_.resident(place, bytes); }
  void begin(const Regions::Copy& copy) override { regions_.begin(copy); }
  void await(const std::byte* buffer) override { regions_.await(buffer); }
  bool is_synchronous() const override { return true; }

  void fetch(Outputs& /*outputs*/) override {}
  void end_pass() override {}
  void abandon_pass() noexcept override {}

 private:
  HostMemory memory_;
  WeightStore& weights_;
  Regions& regions_;
  SelfDraft draft_;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device(const std::vector<Weight>& stored, const Plan& plan, WeightStore& weights,
                                        Regions& regions, std::optional<File> scratch) {
  return std::make_unique<CpuDevice>(stored, plan, weights, regions, std::move(scratch));
}

}  // namespace pintpot
