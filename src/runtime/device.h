#pragma once

#include <memory>

#include "runtime/cpu_ops.h"
#include "runtime/draft.h"
#include "runtime/memory/weight_store.h"

namespace pintpot {

enum class Weights : bool { kExact, kDraft };

/// Where an engine's ops run.
class Device {
 public:
  virtual ~Device() = default;

  virtual MemorySpace& site() = 0;
  virtual Draft& draft() = 0;
  /// For Step::weights.
  virtual WeightSource& source(Weights weights) = 0;
  virtual void run(const Node& node, const Step& step, Weights weights) = 0;
  /// Waits for the ops, and moves the outputs to where the host can read them until the next pass.
  virtual void end_pass(Outputs& outputs) = 0;
  /// Ends a pass that has failed.
  virtual void abandon_pass() noexcept = 0;
};

std::unique_ptr<Device> make_cpu_device(const Graph& graph, const Plan& plan, WeightStore& weights,
                                        std::optional<File> scratch);

}  // namespace pintpot
