#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "plan/draft.h"

// Running estimates of the gain and the cost of speculation. Both start from fixed priors.
namespace pintpot {

/// A moving average of how often one kind of draft token is accepted.
class AcceptanceRate {
 public:
  AcceptanceRate(double prior) : hits_(prior * tries_) {}

  double value() const { return hits_ / tries_; }
  void record(bool hit) {
    constexpr double kDecay = 0.98;
    tries_ = kDecay * tries_ + 1;
    hits_ = kDecay * hits_ + (hit ? 1 : 0);
  }

 private:
  double tries_ = 5;
  double hits_;
};

class AcceptanceRates {
 public:
  explicit AcceptanceRates(double agreement) : any_draft(agreement) {}

  /// The rate of the token that follows a prompt lookup match of this length.
  AcceptanceRate& of_lookup(size_t match) {
    return lookups_[match <= 2 ? match - 1 : std::min<size_t>(std::bit_width(match), 5)];
  }
  /// The rate of a draft's token, by its logit's margin over the runner-up.
  AcceptanceRate& of_draft(float margin) {
    return drafts_[std::bit_width(static_cast<unsigned>(std::min(margin, 4.0F) * 8))];
  }

  AcceptanceRate any_draft;

 private:
  std::array<AcceptanceRate, 6> lookups_ = {0.15, 0.3, 0.45, 0.65, 0.8, 0.93};
  std::array<AcceptanceRate, 7> drafts_ = {0.55, 0.65, 0.75, 0.87, 0.95, 0.98, 0.99};
};

/// Predicts the time of a verifying pass from its rows: a level that follows the machine's speed quickly, times a
/// factor for each range of rows that is corrected slowly.
class PassTimes {
 public:
  explicit PassTimes(const PassCost& cost) : cost_(cost) { corrections_.fill(1); }

  double of(size_t rows) const { return level_ * corrections_[range_of(rows)] * cost_.of(rows); }
  /// The time of work that has this cost in PassCost's units.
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
  /// The ranges are one row, one register tile, two tiles, and then doubling.
  static size_t range_of(size_t rows) {
    return rows == 1 ? 0 : std::min<size_t>(1 + std::bit_width((rows - 1) / 6), 7);
  }

  PassCost cost_;
  double level_ = 1 / 40e9;
  bool has_level_ = false;
  std::array<double, 8> corrections_;
};

}  // namespace pintpot
