#pragma once

#include "runtime/cpu_ops.h"
#include "runtime/memory/regions.h"

namespace pintpot {

/// Where a trainer's instructions run.
class TrainingDevice {
 public:
  virtual ~TrainingDevice() = default;

  virtual MemorySpace& site() = 0;
  virtual std::byte* arena() = 0;
  /// These three are those of Regions, for memory that its kernels can use.
  virtual std::byte* resident(RegionPlace place, uint64_t bytes) = 0;
  virtual void begin(const Regions::Copy& copy) = 0;
  virtual void await(const std::byte* buffer) = 0;
  /// Whether the host can read what a copy has saved, once that has been awaited.
  virtual bool is_in_step() const = 0;

  virtual void run(const Op& op, const Step& step) = 0;
  virtual void end_pass() = 0;
  virtual void abandon_pass() noexcept = 0;
};

class TrainingCpu final : public TrainingDevice {
 public:
  TrainingCpu(Regions& regions, const Mapping& arena) : regions_(regions), arena_(arena) {}

  MemorySpace& site() override { return site_; }
  std::byte* arena() override { return arena_.data(); }
  std::byte* resident(RegionPlace place, uint64_t bytes) override { return regions_.resident(place, bytes); }
  void begin(const Regions::Copy& copy) override { regions_.begin(copy); }
  void await(const std::byte* buffer) override { regions_.await(buffer); }
  bool is_in_step() const override { return true; }

  void run(const Op& op, const Step& step) override { run_on_cpu(op, step); }
  void end_pass() override {}
  void abandon_pass() noexcept override { regions_.drain(); }

 private:
  Regions& regions_;
  const Mapping& arena_;
  HostMemory site_{std::nullopt};
};

}  // namespace pintpot
