#pragma once

#include "os/file.h"
#include "os/machine.h"
#include "pintpot/job.h"
#include "pintpot/options.h"
#include "plan/planner.h"
#include "tensor/dtype.h"
#include "util/stopwatch.h"

namespace pintpot {

/// ResourceOptions, checked, with the machine's defaults filled in.
struct Resources {
  /// Only jobs that run a model's passes heed --device.
  enum class Work : bool { kOnCpu, kOnDevice };

  explicit Resources(const ResourceOptions& options, Work work = Work::kOnCpu);

  File scratch_file() const;
  /// The type in which a weight's matmuls take their inputs.
  DType operand_type(DType stored) const;
  /// What the planner needs to know of these resources.
  Machine machine() const;
  /// The GPU's name, or the CPU's instruction set.
  std::string_view device_name() const;
  /// The items and totals that --plan prints, for a job with these reservations and those of its smallest plan. Each of
  /// this machine's `processes` has its own copy of the files that are reserved for Phase::kRun.
  JobPlan report(Ledger ledger, const Ledger& smallest, size_t processes = 1) const;
  /// Adds the time, the peak memory since these were made, and the budget.
  JobSummary close(JobSummary summary, const Stopwatch& stopwatch) const;

  MemoryGauge gauge;
  uint64_t budget;
  size_t threads;
  std::optional<std::string> scratch;
  std::string precision;
  std::optional<GpuBudget> gpu;
};

/// --device, checked.
struct DeviceOption {
  explicit DeviceOption(const ResourceOptions& options);

  bool is_gpu = false;
  std::optional<int> number;
};

}  // namespace pintpot
