#include "runtime/device.h"

#include "backends/cpu/backend.h"
#include "runtime/self_draft.h"

namespace pintpot {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(const std::vector<Weight>& stored, const Plan& plan, WeightStore& weights, Regions& regions,
            std::optional<File> scratch)
      : backend_(std::move(scratch)), weights_(weights), regions_(regions), draft_(stored, plan.draft(), weights) {}

  Backend& backend() override { return backend_; }
  WeightSource& weights() override { return weights_; }
  WeightSource& parameters(WeightSource& on_host) override { return on_host; }
  Draft& draft() override { return draft_; }

  std::byte* resident(RegionPlace place, uint64_t bytes) override { return regions_.resident(place, bytes); }
  void begin(const Regions::Copy& copy) override { regions_.begin(copy); }
  void await(const std::byte* buffer) override { regions_.await(buffer); }
  bool is_synchronous() const override { return true; }

 private:
  cpu::CpuBackend backend_;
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
