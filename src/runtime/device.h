#pragma once

#include <memory>

#include "runtime/cpu_ops.h"
#include "runtime/draft.h"
#include "runtime/memory/regions.h"
#include "runtime/memory/weight_store.h"

namespace pintpot {

enum class Weights : bool { kExact, kDraft };

/// Where a runtime's ops run, and how values and weights get there.
class Device {
 public:
  virtual ~Device() = default;

  virtual MemorySpace& memory() = 0;
  virtual void run(const Op& op, const Step& step) = 0;

  virtual Draft& draft() = 0;
  /// Runs a matmul of the inference program, which either uses the self-draft or helps to make it. Its step reads the
  /// weight from source().
  virtual void run_with_draft(const Op& op, const Step& step, Weights weights) = 0;
  virtual WeightSource& source(Weights weights) = 0;

  /// These three are those of Regions, for memory that the device's kernels can use.
  virtual std::byte* resident(RegionPlace place, uint64_t bytes) = 0;
  virtual void begin(const Regions::Copy& copy) = 0;
  virtual void await(const std::byte* buffer) = 0;
  /// Whether the host can read what a copy has saved as soon as await() returns.
  virtual bool is_synchronous() const = 0;

  /// Waits for the ops so far, and moves the outputs to where the host can read them until the next op runs.
  virtual void fetch(Outputs& outputs) = 0;
  virtual void end_pass() = 0;
  /// Ends a pass that has failed.
  virtual void abandon_pass() noexcept = 0;
};

/// `scratch` takes what overflows from memory().
std::unique_ptr<Device> make_cpu_device(const std::vector<Weight>& stored, const Plan& plan, WeightStore& weights,
                                        Regions& regions, std::optional<File> scratch);
std::unique_ptr<Device> make_gpu_device(const std::vector<Weight>& stored, const Plan& plan, WeightStore& weights,
                                        Regions& regions, std::optional<File> scratch);

}  // namespace pintpot
