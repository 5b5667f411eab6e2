#pragma once

#include <memory>

#include "runtime/draft.h"
#include "runtime/memory/regions.h"
#include "runtime/memory/weight_store.h"

namespace pintpot {

enum class Weights : bool { kExact, kDraft };

/// A backend, and the means by which a runtime's weights and saved values reach its memory.
class Device {
 public:
  virtual ~Device() = default;

  virtual Backend& backend() = 0;
  /// The checkpoint's weights, and the parameters that are trained whole, as the backend's kernels can read them.
  virtual WeightSource& weights() = 0;
  virtual WeightSource& parameters(WeightSource& on_host) = 0;
  virtual Draft& draft() = 0;

  /// These three are those of Regions, for memory that the device's kernels can use.
  virtual std::byte* resident(RegionPlace place, uint64_t bytes) = 0;
  virtual void begin(const Regions::Copy& copy) = 0;
  virtual void await(const std::byte* buffer) = 0;
  /// Whether the host can read what a copy has saved as soon as await() returns.
  virtual bool is_synchronous() const = 0;
};

/// `scratch` takes what overflows from the backend's memory.
std::unique_ptr<Device> make_cpu_device(const std::vector<Weight>& stored, const Plan& plan, WeightStore& weights,
                                        Regions& regions, std::optional<File> scratch);
std::unique_ptr<Device> make_gpu_device(const std::vector<Weight>& stored, const Plan& plan, WeightStore& weights,
                                        Regions& regions, std::optional<File> scratch);

}  // namespace pintpot
