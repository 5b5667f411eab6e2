#pragma once

#include "os/file.h"
#include "os/machine.h"
#include "pintpot/job.h"
#include "pintpot/options.h"
#include "plan/planner.h"
#include "runtime/distributed/ranks.h"
#include "tensor/dtype.h"
#include "util/stopwatch.h"

namespace pintpot {

/// What one process has for a job: ResourceOptions with the machine's defaults filled in, and the job's other
/// processes.
struct Resources {
  /// Only jobs that run a model's passes heed --device.
  enum class Work : bool { kOnCpu, kOnDevice };

  explicit Resources(const ResourceOptions& options, Work work = Work::kOnCpu, Ranks& among = Ranks::alone());
  /// The same, for work that each rank does by itself.
  Resources alone() const;

  File scratch_file() const;
  /// What `precision` means on this device.
  Precision arithmetic() const;
  /// What the planner needs to know of these resources.
  Machine machine() const;
  /// The GPU's name, or the CPU's instruction set.
  std::string_view device_name() const;
  /// The items and totals that --plan prints, for a job with these reservations and those of its smallest plan. Each
  /// process on this machine has its own copy of the files that are reserved for Phase::kRun.
  JobPlan report(Ledger ledger, const Ledger& smallest) const;
  /// Adds the time, the peak memory since these were made, and the budget.
  JobSummary close(JobSummary summary, const Stopwatch& since) const;

  Stopwatch stopwatch;
  MemoryGauge gauge;
  uint64_t budget;
  size_t threads;
  std::optional<std::string> scratch;
  std::string precision;
  std::optional<GpuBudget> gpu;
  Ranks* ranks;
  /// What the process holds whichever models it opens. Every job's ledger starts from this.
  Ledger reserved;
};

/// --device, checked.
struct DeviceOption {
  explicit DeviceOption(const ResourceOptions& options);

  bool is_gpu = false;
  std::optional<int> number;
};

}  // namespace pintpot
