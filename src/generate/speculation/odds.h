#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "plan/draft.h"

// What a run has learnt of the worth and the cost of guessing. Both start from rules of thumb.
namespace pintpot {

/// How often one kind of guess has lately been right.
class HitRate {
 public:
  HitRate(double prior) : hits_(prior * tries_) {}

  double value() const { return hits_ / tries_; }
  void record(bool hit) {
    constexpr double kMemory = 0.98;
    tries_ = kMemory * tries_ + 1;
    hits_ = kMemory * hits_ + (hit ? 1 : 0);
  }

 private:
  double tries_ = 5;
  double hits_;
};

class Odds {
 public:
  explicit Odds(double agreement) : any_draft(agreement) {}

  /// For the token after a match of this length.
  HitRate& of_echo(size_t match) {
    return echoes_[match <= 2 ? match - 1 : std::min<size_t>(std::bit_width(match), 5)];
  }
  /// For a draft's choice, by its lead over the runner-up.
  HitRate& of_draft(float lead) { return drafts_[std::bit_width(static_cast<unsigned>(std::min(lead, 4.0F) * 8))]; }

  HitRate any_draft;

 private:
  std::array<HitRate, 6> echoes_ = {0.15, 0.3, 0.45, 0.65, 0.8, 0.93};
  std::array<HitRate, 7> drafts_ = {0.55, 0.65, 0.75, 0.87, 0.95, 0.98, 0.99};
};

/// The time of an exact pass by its rows: a level that follows the machine quickly, times a shape that is corrected
/// slowly.
class PassTimes {
 public:
  explicit PassTimes(const PassCost& cost) : cost_(cost) { corrections_.fill(1); }

  double of(size_t rows) const { return level_ * corrections_[range_of(rows)] * cost_.of(rows); }
  /// For a part that costs this much by the rules of thumb.
  double seconds_for(double cost) const { return level_ * cost; }

  void record(size_t rows, double seconds) {
    const double ratio = seconds / of(rows);
    if (!std::exchange(has_level_, true)) {
      level_ *= ratio;
      return;
    }
    // One pass that was held up must not count for much.
    level_ *= std::pow(std::clamp(ratio, 0.5, 1.5), 0.25);
    corrections_[range_of(rows)] *= std::pow(std::clamp(ratio, 0.7, 1.4), 0.15);
  }

 private:
  /// One row, one register tile, two, and then by doubling.
  static size_t range_of(size_t rows) {
    return rows == 1 ? 0 : std::min<size_t>(1 + std::bit_width((rows - 1) / 6), 7);
  }

  PassCost cost_;
  double level_ = 1 / 40e9;
  bool has_level_ = false;
  std::array<double, 8> corrections_;
};

}  // namespace pintpot
