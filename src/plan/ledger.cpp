#include "plan/ledger.h"

#include <algorithm>

#include "pintpot/error.h"
#include "util/size.h"

namespace pintpot {

Reservation& Ledger::find_or_add(std::string_view name, Phase phase, Tier tier) {
  for (Reservation& one : reservations_) {
    if (one.phase == phase && one.tier == tier && one.name == name) return one;
  }
  return reservations_.emplace_back(std::string(name), 0, phase, tier, false);
}

void Ledger::reserve(std::string_view name, uint64_t bytes, Phase phase, Tier tier) {
  find_or_add(name, phase, tier).bytes += bytes;
}

void Ledger::reserve_shared(std::string_view name, uint64_t bytes, Phase phase, Tier tier) {
  Reservation& shared = find_or_add(name, phase, tier);
  shared.bytes = std::max(shared.bytes, bytes);
  shared.is_shared = true;
}

void Ledger::top_up(std::string_view name, uint64_t bytes, Phase phase) {
  if (bytes > bytes_in(phase)) reserve(name, bytes - bytes_in(phase), phase);
}

void Ledger::add(const Ledger& other, std::string_view label) {
  for (const auto& [name, bytes, phase, tier, is_shared] : other.reservations_) {
    if (is_shared) {
      reserve_shared(name, bytes, phase, tier);
    } else {
      reserve(label.empty() ? name : std::format("{}: {}", label, name), bytes, phase, tier);
    }
  }
}

uint64_t Ledger::bytes_in(Phase phase, Tier tier) const {
  uint64_t sum = 0;
  for (const Reservation& one : reservations_) sum += one.phase == phase && one.tier == tier ? one.bytes : 0;
  return sum;
}

uint64_t Ledger::total(Phase phase, Tier tier) const {
  return bytes_in(Phase::kAlways, tier) + (phase == Phase::kAlways ? 0 : bytes_in(phase, tier));
}

Phase Ledger::peak_phase(Tier tier) const {
  return std::ranges::max({Phase::kRun, Phase::kCalibration, Phase::kSetup}, {},
                          [&](Phase phase) { return bytes_in(phase, tier); });
}

uint64_t Ledger::smallest_budget(Tier tier) const { return round_up(peak(tier), kMiB); }

void Ledger::require(uint64_t budget, Tier tier) const {
  const uint64_t needed = smallest_budget(tier);
  if (budget >= needed) return;
  const Phase phase = peak_phase(tier);
  const Reservation& largest = *std::ranges::max_element(reservations_, {}, [&](const Reservation& one) {
    return one.tier == tier && (one.phase == phase || one.phase == Phase::kAlways) ? one.bytes : 0;
  });
  const bool is_gpu = tier == Tier::kGpu;
  const Message advice = is_gpu
                             ? Message::format("Use --gpu-memory {}MiB or more, or --device {}", needed / kMiB, "cpu")
                             : Message::format("Use --memory {}MiB or more", needed / kMiB);
  throw BudgetError(
      needed, "a {}budget of {} is too small: the smallest plan needs {}, and its largest item is {} ({}). {}",
      is_gpu ? "GPU " : "", format_size(budget), format_size(needed), largest.name, format_size(largest.bytes), advice);
}

}  // namespace pintpot
