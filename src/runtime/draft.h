#pragma once

#include "plan/draft.h"

namespace pintpot {

/// A self-draft: a low-bit copy of a model. Exact passes get their weights through it, so that it is made as they go
/// by.
class Draft : public WeightSource {
 public:
  Draft(const std::vector<Weight>& weights, const DraftPlan& plan, WeightSource& exact)
      : weights_(weights), plan_(plan), exact_(exact), is_missing_(weights.size()) {
    for (size_t id = 0; id < plan.copies.size(); ++id) {
      is_missing_[id] = plan.copies[id].bits > 0;
      if (is_missing_[id]) missing_bytes_ += weights[id].bytes();
    }
  }

  /// Multiplies a step's first input by the copy of its weight, into its result or onto it.
  virtual void multiply(const Step& step, bool adds) const = 0;
  /// Sees the input of an exact matmul.
  virtual void observe(WeightId /*id*/, const Matrix& /*x*/) {}
  void copy_row(WeightId id, size_t row, const Matrix& out, std::span<std::byte> buffer) const override {
    exact_.copy_row(id, row, out, buffer);
  }

  bool has(WeightId id) const { return !plan_.copies.empty() && plan_.copies[id].bits > 0 && !is_missing_[id]; }
  /// A model that is resident can draft with a part of it, and its exact weights for the rest.
  bool is_whole() const { return !plan_.copies.empty() && missing_bytes_ == 0; }
  /// What a drafting pass reads.
  uint64_t pass_bytes() const { return made_bytes_ + missing_bytes_; }
  bool is_begun() const { return made_bytes_ > 0; }
  /// Lets the exact passes from now on spend this much longer on making it.
  void allow(double seconds) { allowed_seconds_ += seconds; }
  double seconds_spent() const { return seconds_spent_; }

 protected:
  ~Draft() = default;

  bool is_missing(WeightId id) const { return is_missing_[id]; }
  bool is_due(WeightId id) const { return is_missing_[id] && seconds_spent_ < allowed_seconds_; }
  void spend(double seconds) { seconds_spent_ += seconds; }
  void count_made(WeightId id) {
    is_missing_[id] = false;
    missing_bytes_ -= weights_[id].bytes();
    made_bytes_ += plan_.copies[id].bytes;
  }

  const std::vector<Weight>& weights_;
  const DraftPlan& plan_;
  WeightSource& exact_;

 private:
  std::vector<bool> is_missing_;
  uint64_t made_bytes_ = 0;
  /// Of the exact weights that have no copy yet.
  uint64_t missing_bytes_ = 0;
  double allowed_seconds_ = 0;
  double seconds_spent_ = 0;
};

}  // namespace pintpot
