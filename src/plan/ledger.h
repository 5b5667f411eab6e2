#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace pintpot {

/// Where bytes lie, from the fastest place to the slowest. Only the first two have a budget.
enum class Tier {
  kGpu,
  kRam,
  /// The RAM of the job's other processes.
  kRanks,
  /// Files that exist before the job, and that it reads again and again.
  kCheckpoint,
  /// Files that the job writes.
  kDisk
};

/// When bytes are in use. The phases after kAlways follow one another, so they reuse each other's memory.
enum class Phase {
  kAlways,
  /// Loading the tokenizer, reading the data and preparing the weights.
  kSetup,
  kCalibration,
  kRun
};

struct Reservation {
  /// As --plan prints it.
  std::string name;
  uint64_t bytes;
  Phase phase;
  Tier tier;
  /// See Ledger::reserve_shared().
  bool is_shared;
};

/// Every byte that a job may use, by name. The planned peak, the smallest budget and the table of --plan all come from
/// here. Sizes are upper bounds rather than measurements, so that they are the same on every run.
class Ledger {
 public:
  /// Reservations with the same name, phase and tier add up.
  void reserve(std::string_view name, uint64_t bytes, Phase phase = Phase::kAlways, Tier tier = Tier::kRam);
  /// For memory that a process has only once, whichever components ask for it. The largest request counts.
  void reserve_shared(std::string_view name, uint64_t bytes, Phase phase = Phase::kAlways, Tier tier = Tier::kRam);
  /// Reserves as much RAM as bytes_in(phase) lacks of `bytes`.
  void top_up(std::string_view name, uint64_t bytes, Phase phase);
  /// Takes over all of `other`. Its names get `label` as a prefix, except those that are shared.
  void add(const Ledger& other, std::string_view label = {});

  std::span<const Reservation> reservations() const { return reservations_; }
  /// The bytes reserved for `phase` itself, and the bytes in use during it, which include those of kAlways.
  uint64_t bytes_in(Phase phase, Tier tier = Tier::kRam) const;
  uint64_t total(Phase phase, Tier tier = Tier::kRam) const;
  uint64_t peak(Tier tier = Tier::kRam) const { return total(peak_phase(tier), tier); }
  /// The peak, rounded up to whole MiB.
  uint64_t smallest_budget(Tier tier = Tier::kRam) const;

  /// Throws BudgetError, naming the largest reservation at the peak, if `budget` is below smallest_budget().
  void require(uint64_t budget, Tier tier = Tier::kRam) const;

 private:
  Reservation& find_or_add(std::string_view name, Phase phase, Tier tier);
  Phase peak_phase(Tier tier) const;

  std::vector<Reservation> reservations_;
};

}  // namespace pintpot
